"""The faces that a model trains on, in training order, with their classes and embeddings."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from face_assets.clustering.embedding_dataset import EmbeddingDataset, create_in_memory_dataset
from face_assets.training.training_config import Depth
from face_assets.training.training_split import MAX_FACES_PER_CLUSTER
from face_assets.training.whitening import fit_whitening_layer
from face_assets.utils.arrays import FloatArray, IntArray

MAX_WHITENING_FACES = 100_000  # their embeddings are loaded into memory


@dataclass(frozen=True)
class TrainingSet:
    faces: pl.DataFrame  # in stored order
    stored_indices: IntArray  # for each face in training order, its row of `faces`
    class_indices: IntArray  # in training order
    embeddings: EmbeddingDataset  # in training order

    def fit_initial_mixing_layer(self) -> FloatArray:
        """Return the whitening of a sample that has a limited number of faces of each cluster."""
        is_within_limit = pl.int_range(pl.len()).over("cluster") < MAX_FACES_PER_CLUSTER
        is_in_sample = is_within_limit & (is_within_limit.cum_sum() <= MAX_WHITENING_FACES)
        ordered_faces = self.faces[self.stored_indices]
        sample_mask = ordered_faces.select(is_in_sample).to_series().to_numpy()
        return fit_whitening_layer(
            self.embeddings.select_faces(sample_mask).load_embeddings(),
            self.class_indices[sample_mask],
            ordered_faces["yaw"].to_numpy()[sample_mask],
        )


def build_training_set(
    faces: pl.DataFrame, embeddings: EmbeddingDataset, depth: Depth
) -> TrainingSet:
    """Select the faces marked `is_trained`.

    Classes are ordered by face key, so that file names do not affect the weights. So are the
    faces, except at the depth `network`, whose embeddings need not fit in memory.
    """
    trained_faces = faces.filter("is_trained")
    embeddings = embeddings.select_faces(faces["is_trained"].to_numpy())
    if depth == "network":
        stored_indices = np.arange(len(trained_faces))
    else:
        stored_indices = trained_faces["face"].arg_sort().to_numpy()
        embeddings = create_in_memory_dataset(embeddings.load_embeddings()[stored_indices])
    class_index = pl.col("face").min().over("cluster").rank("dense").cast(pl.Int64) - 1
    class_indices = trained_faces.select(class_index).to_series().to_numpy()
    return TrainingSet(trained_faces, stored_indices, class_indices[stored_indices], embeddings)
