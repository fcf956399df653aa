"""A directory of memory-mapped files that answers which identities a face resembles."""

from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import faiss
import numpy as np

from face_assets.clustering.clusters import scatter_add_rows
from face_assets.clustering.embedding_dataset import EmbeddingDataset
from face_assets.clustering.impostors import ImpostorStatistics
from face_assets.clustering.partitioned.workspace import (
    STORED_DTYPE,
    decode_unit_vectors,
    encode_unit_vectors,
)
from face_assets.utils.arrays import FloatArray, IntArray, l2_normalize, split_into_slices

MAX_EXACT_IDENTITY_COUNT = 20_000
# With more, a query scans 2 bits a dimension. benchmarks/scale_search.py measures the recall.
RERANKED_COUNT = 512  # identities
TRAINING_ROW_COUNT = 2048
TRAINING_ITERATION_COUNT = 8

EMBEDDINGS_FILE_NAME = "embeddings.npy"
CENTROIDS_FILE_NAME = "centroids.npy"
MEMBERS_FILE_NAME = "members.npy"  # the faces' rows, sorted by identity
OFFSETS_FILE_NAME = "offsets.npy"  # where each identity starts in those, and where the last ends
CODES_FILE_NAME = "codes.npy"
IMPOSTORS_FILE_NAME = "impostors.npz"


class IdentityMatch(NamedTuple):
    identity_index: int
    similarity: float  # the cosine to the identity's centroid
    face_row: int  # of the identity's most similar face


def write_identity_index(
    directory: Path,
    dataset: EmbeddingDataset,
    identity_indices: IntArray,
    impostors: ImpostorStatistics,
) -> None:
    """Write the index in one pass over `dataset`, with only the centroids in memory.

    Args:
        dataset: Uncentered embeddings.
        identity_indices: Numbered without gaps, shape (face_count,).
    """
    sizes = np.bincount(identity_indices)
    centroids = np.zeros((len(sizes), dataset.embedding_dim), np.float32)
    with (directory / EMBEDDINGS_FILE_NAME).open("wb") as file:
        shape = (len(dataset), dataset.embedding_dim)
        header = {"descr": STORED_DTYPE.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        for rows, block in dataset.apply_transform(impostors.center_embeddings).iterate_blocks():
            scatter_add_rows(centroids, identity_indices[rows], block)
            file.write(encode_unit_vectors(block).tobytes())
    for rows in split_into_slices(len(centroids)):
        centroids[rows] = l2_normalize(centroids[rows])

    np.save(directory / CENTROIDS_FILE_NAME, centroids)
    np.save(directory / MEMBERS_FILE_NAME, np.argsort(identity_indices, kind="stable"))
    np.save(directory / OFFSETS_FILE_NAME, np.r_[0, sizes.cumsum()])
    np.savez(directory / IMPOSTORS_FILE_NAME, **asdict(impostors))
    if len(centroids) > MAX_EXACT_IDENTITY_COUNT:
        np.save(directory / CODES_FILE_NAME, faiss.serialize_index(_compress_centroids(centroids)))


class IdentityIndex:
    """An open index. It stays usable if its directory is removed."""

    def __init__(self, directory: Path) -> None:
        self._embeddings = np.load(directory / EMBEDDINGS_FILE_NAME, "r")
        self._centroids = np.load(directory / CENTROIDS_FILE_NAME, "r")
        self._member_rows = np.load(directory / MEMBERS_FILE_NAME, "r")
        self._offsets = np.load(directory / OFFSETS_FILE_NAME, "r")
        with np.load(directory / IMPOSTORS_FILE_NAME) as fields:
            self._impostors = ImpostorStatistics(**{name: fields[name][()] for name in fields})
        self._codes = None
        if len(self._centroids) > MAX_EXACT_IDENTITY_COUNT:
            self._codes = faiss.deserialize_index(np.load(directory / CODES_FILE_NAME))

    def find_identities(self, embedding: FloatArray, top_k: int) -> list[IdentityMatch]:
        """Return the identities nearest to one uncentered, L2-normalized embedding, in order."""
        [query] = queries = self._impostors.center_embeddings(embedding[None])
        if self._codes is None or top_k > RERANKED_COUNT // 4:
            candidates = np.arange(len(self._centroids))
            similarities = self._centroids @ query
        else:
            [candidates] = self._codes.search(_pad_to_even_dim(queries), RERANKED_COUNT)[1]
            candidates = np.sort(candidates[candidates >= 0])
            similarities = self._centroids[candidates] @ query

        matches = []
        for column in np.argsort(-similarities, kind="stable")[:top_k]:
            identity_index = int(candidates[column])
            start, end = self._offsets[identity_index : identity_index + 2]
            rows = self._member_rows[start:end]
            nearest_row = rows[(decode_unit_vectors(self._embeddings[rows]) @ query).argmax()]
            similarity = float(similarities[column])
            matches.append(IdentityMatch(identity_index, similarity, int(nearest_row)))
        return matches


def _compress_centroids(centroids: FloatArray) -> Any:
    """Return a faiss index with a 4-bit code for each pair of dimensions."""
    sample_rows = np.random.default_rng(0).choice(len(centroids), TRAINING_ROW_COUNT)
    sample = _pad_to_even_dim(centroids[sample_rows])
    padded_dim = sample.shape[1]
    index = faiss.IndexPQ(padded_dim, padded_dim // 2, 4, faiss.METRIC_INNER_PRODUCT)
    index.pq.cp.niter = TRAINING_ITERATION_COUNT
    index.train(sample)
    for rows in split_into_slices(len(centroids)):
        index.add(_pad_to_even_dim(centroids[rows]))
    return faiss.IndexPQFastScan(index)


def _pad_to_even_dim(vectors: FloatArray) -> FloatArray:
    return np.pad(vectors, [(0, 0), (0, vectors.shape[1] % 2)])
