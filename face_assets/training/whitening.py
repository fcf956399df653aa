"""The mixing layer's weights in closed form, from the statistics of the collection's embeddings.

A recogniser's last batch normalization holds the statistics of its own training set. A few people
suffice to estimate them again, whereas ArcFace on a few people mostly overfits.
"""

import numpy as np

from face_assets.clustering.clusters import scatter_add_rows
from face_assets.utils.arrays import FloatArray, IntArray

# All are relative to a mean variance of 1. benchmarks/promotion.py measures the result.
SHRINKAGE = 3.0  # λ. The larger it is, the closer the matrix is to the identity
WITHIN_SCATTER_WEIGHT = 0.25  # β, for a large sample
YAW_SCATTER_WEIGHT = 100.0  # τ
SAMPLES_PER_DIMENSION = 4  # a sample of this size halves β, since its scatter is mostly noise


def fit_whitening_layer(
    embeddings: FloatArray, class_indices: IntArray, yaws: FloatArray
) -> FloatArray:
    """Return a mixing layer that damps the embeddings' nuisance directions.

    The layer computes x W, with

        W = ((1 + λ) (S + λ I)^-1)^(1/2),    S = S_mean + β S_within + τ S_yaw.

    S_mean is the outer product of the mean. Subtracting the mean instead would add one offset to
    all faces of any other population, and so make them look alike. S_yaw is the scatter along the
    direction that correlates with |yaw|. S_within lacks that direction where the model has put a
    person's profiles in a separate cluster.

    Args:
        embeddings: shape (face_count, embedding_dim).
        class_indices: shape (face_count,).
        yaws: in degrees, shape (face_count,).

    Returns:
        W above a bias of zeros, shape (embedding_dim + 1, embedding_dim).
    """
    face_count, embedding_dim = embeddings.shape
    mean = embeddings.mean(axis=0)
    centered = embeddings - mean
    yaw_deviations = abs(yaws) - abs(yaws).mean()
    yaw_direction = yaw_deviations @ centered / max(np.linalg.norm(yaw_deviations), 1e-6)
    yaw_scatter = YAW_SCATTER_WEIGHT * np.outer(yaw_direction, yaw_direction)
    scatter = (face_count * np.outer(mean, mean) + yaw_scatter) / _compute_mean_scatter(centered)

    deviations = embeddings - _compute_class_means(embeddings, class_indices)
    sample_size = face_count - len(np.unique(class_indices))
    reliability = sample_size / (sample_size + SAMPLES_PER_DIMENSION * embedding_dim)
    within_scatter = deviations.T @ deviations / _compute_mean_scatter(deviations)
    scatter = scatter + WITHIN_SCATTER_WEIGHT * reliability * within_scatter

    variances, directions = np.linalg.eigh(scatter)
    gains = np.sqrt((1 + SHRINKAGE) / (variances.clip(0) + SHRINKAGE))
    matrix = directions * gains @ directions.T
    return np.vstack([matrix, np.zeros(embedding_dim)]).astype(np.float32)


def _compute_class_means(embeddings: FloatArray, class_indices: IntArray) -> FloatArray:
    """Return the mean of each face's class, in the shape of `embeddings`."""
    class_sizes = np.bincount(class_indices)
    class_sums = np.zeros((len(class_sizes), embeddings.shape[1]), np.float32)
    scatter_add_rows(class_sums, class_indices, embeddings)
    return class_sums[class_indices] / class_sizes[class_indices, None]


def _compute_mean_scatter(deviations: FloatArray) -> float:
    return max(float(np.square(deviations).sum(axis=0).mean()), 1e-12)
