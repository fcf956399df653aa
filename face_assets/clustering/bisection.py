"""Testing each cluster for two modes, which single faces can join by chaining, as with relatives.

The two halves are judged like any pair of clusters. Profiles and blurred photos have a low quality,
so a half that consists of them is expected to be further away.
"""

import numpy as np

from face_assets.clustering.calibration import Calibration
from face_assets.clustering.candidates import MISSING_LOG_ODDS, build_cluster_features
from face_assets.clustering.clusters import (
    Clusters,
    renumber_clusters,
    scatter_add_rows,
    summarize_clusters,
)
from face_assets.utils.arrays import BoolArray, FloatArray, compute_row_dot_products, l2_normalize
from face_assets.utils.group_by import find_first_rows

POWER_ITERATION_COUNT = 3


def bisect_clusters(
    clusters: Clusters, hubness: FloatArray, calibration: Calibration
) -> FloatArray:
    """Return the log odds that each face is in a smaller half that shows another person.

    Args:
        hubness: Of each cluster.
    """
    cluster_indices = clusters.cluster_indices
    half_keys = 2 * cluster_indices + _split_by_principal_component(clusters)
    halves = summarize_clusters(clusters.dataset, renumber_clusters(half_keys))
    parents = np.unique(half_keys) // 2
    features = build_cluster_features(halves, hubness[parents])

    first = np.flatnonzero(parents[:-1] == parents[1:])
    second = first + 1
    shared_photos = halves.photo_face_counts[first].multiply(halves.photo_face_counts[second])
    log_odds = calibration.compute_log_odds(
        compute_row_dot_products(halves.centroids[first], halves.centroids[second]),
        features.select_rows(first),
        features.select_rows(second),
        shared_photos.sum(axis=1),
    )
    smaller_halves = np.where(halves.size_ranks[first] < halves.size_ranks[second], first, second)
    split_log_odds = np.full(len(halves), MISSING_LOG_ODDS, np.float32)
    split_log_odds[smaller_halves] = -log_odds
    split_log_odds[halves.sizes == 1] = MISSING_LOG_ODDS  # `reassignment` judges single faces
    return split_log_odds[halves.cluster_indices]


def _split_by_principal_component(clusters: Clusters) -> BoolArray:
    """Return each face's side of its cluster's mean, along the direction of most variance."""
    is_divisible = clusters.sizes[clusters.cluster_indices] >= 4  # into two halves of two faces
    sides = np.zeros(len(is_divisible), bool)
    if not is_divisible.any():
        return sides
    parents, cluster_indices = np.unique(
        clusters.cluster_indices[is_divisible], return_inverse=True
    )
    residuals = clusters.dataset.select_faces(is_divisible).load_embeddings()
    residuals -= clusters.compute_means(parents[cluster_indices])

    # Power iteration, from each cluster's least typical face.
    order = np.lexsort((clusters.leave_one_out_cosines[is_divisible], cluster_indices))
    directions = residuals[order[find_first_rows(cluster_indices[order])]]
    for _ in range(POWER_ITERATION_COUNT):
        projections = compute_row_dot_products(residuals, directions[cluster_indices])
        directions = np.zeros_like(directions)
        scatter_add_rows(directions, cluster_indices, projections[:, None] * residuals)
        directions = l2_normalize(directions)
    sides[is_divisible] = compute_row_dot_products(residuals, directions[cluster_indices]) > 0
    return sides
