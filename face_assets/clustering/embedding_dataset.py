"""A collection of faces whose embeddings are read one block at a time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from face_assets.utils.arrays import BoolArray, FloatArray, IntArray, split_into_slices
from face_assets.utils.threads import map_in_threads

BLOCK_ROW_COUNT = 2048  # 1 MiB at 128 dimensions, so that a block stays in the CPU cache
KNUTH_MULTIPLIER = np.uint32(2654435761)  # a prime close to 2**32 / golden ratio


@dataclass(frozen=True)
class EmbeddingDataset:
    """Embeddings that may stay on disk, and per-face attributes in memory.

    Attributes:
        read_stored_blocks: Yields all L2-normalized float32 embeddings in order, in blocks of
            shape (row_count, embedding_dim).
        photo_indices: Equal for the faces of one photo, shape (face_count,).
        quality: Shape (face_count,).
        transform: Applied to each block when it is read, after `select_faces`.
        sampling_fraction: Below 1 for a partition, which is a random sample of a larger
            collection's people. Divide a count by it to obtain that of the collection.
        bucket_indices: If given, clusters are compared only within a bucket, shape (face_count,).
    """

    read_stored_blocks: Callable[[], Iterable[FloatArray]]
    embedding_dim: int
    photo_indices: IntArray
    quality: FloatArray
    transform: Callable[[FloatArray], FloatArray] | None = None
    sampling_fraction: float = 1.0
    bucket_indices: IntArray | None = None

    def __len__(self) -> int:
        return len(self.photo_indices)

    def apply_transform(self, transform: Callable[[FloatArray], FloatArray]) -> Self:
        """Return a lazy view of the stored embeddings with `transform` as the only transform."""
        return replace(self, transform=transform)

    def select_faces(self, mask: BoolArray) -> Self:
        """Return a lazy view of the faces where `mask` is true."""
        if mask.all():
            return self

        def read_selected_blocks() -> Iterator[FloatArray]:
            for rows, block in _enumerate_blocks(self.read_stored_blocks()):
                yield block[mask[rows]]

        return replace(self, read_stored_blocks=read_selected_blocks, **self.get_attributes(mask))

    def get_attributes(self, rows: IntArray | BoolArray) -> dict[str, Any]:
        """Return these rows of each per-face array, by the name of its field."""
        fields = vars(self).items()
        return {name: value[rows] for name, value in fields if isinstance(value, np.ndarray)}

    def iterate_blocks(self) -> Iterator[tuple[slice, FloatArray]]:
        """Yield each block's rows in the dataset, and its transformed embeddings."""
        blocks = self.read_stored_blocks()
        if self.transform:
            blocks = map_in_threads(self.transform, blocks)
        return _enumerate_blocks(blocks)

    def load_embeddings(self) -> FloatArray:
        """Return all transformed embeddings, shape (face_count, embedding_dim)."""
        embeddings = np.empty((len(self), self.embedding_dim), np.float32)
        for rows, block in self.iterate_blocks():
            embeddings[rows] = block
        return embeddings

    def load_into_memory(self) -> Self:
        """Return a dataset that stores the transformed embeddings, and so has no transform."""
        loaded = create_in_memory_dataset(self.load_embeddings())
        return replace(self, read_stored_blocks=loaded.read_stored_blocks, transform=None)

    def sample_embeddings(self, sample_size: int = 4096) -> FloatArray:
        """Return the distinct embeddings with the `sample_size` lowest hashes.

        This bottom-k sample does not depend on the order of the faces.
        """
        sample: FloatArray = np.zeros((0, self.embedding_dim), np.float32)
        sample_hashes: IntArray = np.zeros(0, np.uint64)
        blocks = (block for _, block in self.iterate_blocks())
        for block, block_hashes in map_in_threads(lambda x: (x, hash_embeddings(x)), blocks):
            is_full = len(sample_hashes) == sample_size
            max_hash = sample_hashes[-1] if is_full else block_hashes.max(initial=0)
            is_eligible = block_hashes <= max_hash
            if not is_eligible.any():
                continue
            pooled_hashes = np.concatenate([sample_hashes, block_hashes[is_eligible]])
            pooled_embeddings = np.concatenate([sample, block[is_eligible]])
            sorted_hashes, first_rows = np.unique(pooled_hashes, return_index=True)
            sample_hashes = sorted_hashes[:sample_size]
            sample = pooled_embeddings[first_rows[:sample_size]]
        return sample


def create_in_memory_dataset(
    embeddings: FloatArray, photo_indices: IntArray | None = None, quality: FloatArray | None = None
) -> EmbeddingDataset:
    """Wrap `embeddings`. By default, each face has a photo of its own and a quality of 1."""
    face_count, embedding_dim = embeddings.shape
    return EmbeddingDataset(
        lambda: (embeddings[rows] for rows in split_into_slices(face_count, BLOCK_ROW_COUNT)),
        embedding_dim,
        np.arange(face_count) if photo_indices is None else photo_indices,
        np.ones(face_count, np.float32) if quality is None else quality,
    )


def hash_embeddings(embeddings: FloatArray) -> IntArray:
    """Return a 64-bit hash of each row. It selects samples, so changing it changes results.

    The high half hashes the sum of the row's 32-bit words. The low half weights each word by its
    position, which distinguishes embeddings with few distinct values, such as binary ones.
    """
    words = np.ascontiguousarray(embeddings, np.float32).view(np.uint32)
    high_halves = words.sum(axis=1, dtype=np.uint32) * KNUTH_MULTIPLIER
    rng = np.random.default_rng(0)
    odd_weights = rng.integers(2**64, size=words.shape[1], dtype=np.uint64) | 1
    low_halves = np.einsum("ij,j->i", words, odd_weights) >> 32
    return (high_halves.astype(np.uint64) << 32) | low_halves


def _enumerate_blocks(blocks: Iterable[FloatArray]) -> Iterator[tuple[slice, FloatArray]]:
    start = 0
    for block in blocks:
        yield slice(start, start + len(block)), block
        start += len(block)
