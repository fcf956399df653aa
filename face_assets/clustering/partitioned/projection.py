"""Dropping the directions in which a model's embeddings hardly vary, which cost time and disk."""

import math

import numpy as np

from face_assets.clustering.embedding_dataset import EmbeddingDataset
from face_assets.clustering.ivf_index import CODE_BIT_COUNT, find_principal_components
from face_assets.utils.arrays import FloatArray, l2_normalize

SAMPLE_SIZE = 8192  # faces
MIN_EMBEDDING_DIM = CODE_BIT_COUNT


def sample_evenly(dataset: EmbeddingDataset) -> FloatArray:
    """Return rows from the whole of `dataset`, which may be sorted by person."""
    is_sampled = np.zeros(len(dataset), bool)
    is_sampled[:: math.ceil(len(dataset) / SAMPLE_SIZE)] = True
    return dataset.select_faces(is_sampled).load_embeddings()


def fit_projection(sample: FloatArray, retained_variance: float) -> FloatArray | None:
    """Return the fewest principal components with `retained_variance`, or None for all."""
    embedding_dim = sample.shape[1]
    if embedding_dim <= MIN_EMBEDDING_DIM or len(sample) < 4 * embedding_dim:
        return None
    variances, components = find_principal_components(sample)
    retained_dim = variances.cumsum().searchsorted(retained_variance * variances.sum()) + 1
    return np.ascontiguousarray(components[:, : max(retained_dim, MIN_EMBEDDING_DIM)])


def project_embeddings(embeddings: FloatArray, projection: FloatArray | None) -> FloatArray:
    return embeddings if projection is None else l2_normalize(embeddings @ projection)
