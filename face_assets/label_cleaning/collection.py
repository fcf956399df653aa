"""The distinct faces of a run, with their open-set clusters."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
import polars as pl

from face_assets.clustering.clusters import Clusters, summarize_clusters
from face_assets.clustering.embedding_dataset import EmbeddingDataset, create_in_memory_dataset
from face_assets.clustering.impostors import ImpostorStatistics
from face_assets.utils.arrays import FloatArray, IntArray

MAX_VALUES_IN_MEMORY = 2**26  # 256 MB of embeddings
_IS_ORIGINAL = pl.col("duplicate_of").is_null()


@dataclass(frozen=True)
class FaceCollection:
    """Every face that is not a duplicate. A face index is a row of these arrays."""

    embeddings: FloatArray  # centered and L2-normalized, shape (face_count, embedding_dim)
    photo_indices: IntArray
    quality: FloatArray
    yaw: FloatArray  # degrees
    norms: FloatArray  # of the stock embeddings, before normalization
    cluster_indices: IntArray  # from the merge step, which ignores labels
    impostor_std: float  # of the cosine between two different people

    def __len__(self) -> int:
        return len(self.cluster_indices)

    @cached_property
    def clusters(self) -> Clusters:
        return summarize_clusters(create_in_memory_dataset(self.embeddings), self.cluster_indices)


def build_face_collection(
    faces: pl.DataFrame,
    embeddings: EmbeddingDataset,
    impostors: ImpostorStatistics,
    temporary_directory: Path | None = None,
) -> FaceCollection:
    """Load and center the embeddings of the faces that are not duplicates.

    Args:
        faces: `cluster`, `duplicate_of`, `yaw` and `norm`, in the order of `embeddings`.
        temporary_directory: Where a large collection's embeddings are kept, in an unnamed file.
    """
    is_original = faces.select(_IS_ORIGINAL).to_series().to_numpy()
    originals = faces.filter(_IS_ORIGINAL)
    dataset = embeddings.apply_transform(impostors.center_embeddings).select_faces(is_original)
    return FaceCollection(
        embeddings=_load_embeddings(dataset, temporary_directory),
        photo_indices=dataset.photo_indices,
        quality=dataset.quality,
        yaw=originals["yaw"].to_numpy(),
        norms=originals["norm"].to_numpy(),
        cluster_indices=originals["cluster"].to_numpy(),
        impostor_std=impostors.cosine_std,
    )


def _load_embeddings(dataset: EmbeddingDataset, temporary_directory: Path | None) -> FloatArray:
    shape = (len(dataset), dataset.embedding_dim)
    if temporary_directory is None or math.prod(shape) <= MAX_VALUES_IN_MEMORY:
        return dataset.load_embeddings()
    with TemporaryFile(dir=temporary_directory) as file:  # the memory map keeps it open
        for _, block in dataset.iterate_blocks():
            file.write(block.astype(np.float32).tobytes())
        file.flush()
        return np.memmap(file, np.float32, "c", shape=shape)


def add_face_indices(faces: pl.DataFrame) -> pl.DataFrame:
    """Add `face_index`, each face's row in its collection. A duplicate has its original's."""
    original_indices = faces.filter(_IS_ORIGINAL).select(
        original_id="face_id", face_index=pl.int_range(pl.len())
    )
    return (
        faces.with_columns(original_id=pl.coalesce("duplicate_of", "face_id"))
        .join(original_indices, on="original_id", how="left", maintain_order="left")
        .drop("original_id")
    )
