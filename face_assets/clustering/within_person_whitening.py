"""Damping the directions in which one person's faces vary, such as pose, blur and occlusion.

This is within-class covariance normalization (Hatch et al., 2006), fitted to the current clusters.
"""

from dataclasses import replace

import numpy as np

from face_assets.clustering.clusters import Clusters, summarize_clusters
from face_assets.clustering.embedding_dataset import BLOCK_ROW_COUNT, create_in_memory_dataset
from face_assets.utils.arrays import (
    MIN_NORM,
    BoolArray,
    FloatArray,
    l2_normalize,
    split_into_slices,
)

# 1 whitens fully, which also loses identity. benchmarks/clustering_accuracy.py measures it.
WHITENING_STRENGTH = 0.6
# These bound the cost for long embeddings.
DAMPED_DIRECTION_COUNT = 32
MAX_FITTED_FACES = 8192  # in each half


def whiten_clusters(clusters: Clusters) -> Clusters:
    """Return the same clusters, of whitened embeddings that are held in memory.

    Poor faces resemble each other, so the part of an embedding that its quality predicts is
    removed first. Each estimate is made on two halves of the clusters, and counts only as far as
    they agree. So a few people's differences are not taken for noise, and a false merge cannot
    confirm itself.
    """
    dataset = clusters.dataset
    embeddings = dataset.load_embeddings()
    quality = (dataset.quality - dataset.quality.mean()).astype(np.float32)
    is_odd = clusters.size_ranks[clusters.cluster_indices] % 2 == 1
    halves = (is_odd, ~is_odd)
    anisotropy = _combine_halves(*(_measure_anisotropy(clusters, embeddings, h) for h in halves))
    slopes = _combine_halves(*(_regress_on_quality(embeddings, quality, h) for h in halves))

    eigenvalues, eigenvectors = np.linalg.eigh(anisotropy)
    variances = 1 + WHITENING_STRENGTH * eigenvalues
    directions = eigenvectors[:, -DAMPED_DIRECTION_COUNT:]
    other_variance = np.median(variances[: max(len(variances) - DAMPED_DIRECTION_COUNT, 1)])
    removed_fractions = 1 - np.sqrt(other_variance / variances[-DAMPED_DIRECTION_COUNT:])
    for rows in split_into_slices(len(embeddings), BLOCK_ROW_COUNT):
        block = embeddings[rows] - np.outer(quality[rows], slopes)
        block -= (block @ directions * removed_fractions) @ directions.T
        embeddings[rows] = l2_normalize(block)
    read_blocks = create_in_memory_dataset(embeddings).read_stored_blocks
    whitened_dataset = replace(dataset, read_stored_blocks=read_blocks, transform=None)
    return summarize_clusters(whitened_dataset, clusters.cluster_indices)


def _measure_anisotropy(clusters: Clusters, embeddings: FloatArray, mask: BoolArray) -> FloatArray:
    """Return the within-cluster covariance, scaled to a mean variance of 1, minus the identity."""
    rows = np.flatnonzero(mask & (clusters.sizes[clusters.cluster_indices] > 1))
    rows = rows[:: 1 + len(rows) // MAX_FITTED_FACES]
    residuals = embeddings[rows] - clusters.compute_means(clusters.cluster_indices[rows])
    covariance = residuals.T @ residuals
    mean_variance = np.diag(covariance).mean()
    identity = np.eye(len(covariance), dtype=np.float32)
    return (covariance - mean_variance * identity) / max(mean_variance, MIN_NORM)


def _regress_on_quality(embeddings: FloatArray, quality: FloatArray, mask: BoolArray) -> FloatArray:
    """Return the least-squares slope of each dimension, over the faces in `mask`."""
    deviations = mask * (quality - quality[mask].sum() / max(int(mask.sum()), 1))
    return deviations @ embeddings / max(float(deviations @ deviations), MIN_NORM)


def _combine_halves(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return the mean of two independent estimates, times its split-half reliability."""
    mean = (first + second) / 2
    reliability = np.vdot(first, second) / max(float(np.vdot(mean, mean)), MIN_NORM)
    return mean * np.float32(np.clip(reliability, 0, 1))
