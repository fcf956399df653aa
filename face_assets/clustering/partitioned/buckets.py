"""Packing canopies into buckets, so that all faces that may show one person share a bucket."""

import numpy as np

from face_assets.clustering.clusters import renumber_clusters
from face_assets.clustering.partitioned.canopies import Canopies
from face_assets.clustering.partitioned.canopy_pass import Records, label_components
from face_assets.utils.arrays import FloatArray, IntArray

NO_BUCKET = -1  # of a face that a step leaves out

# A canopy weighs its number of faces, up to a limit, so a bucket has enough people to compare.
MAX_CANOPY_WEIGHT = 16
BUCKET_WEIGHT = 256
# Canopies that are linked stop following links at this weight, which prevents a giant component.
MAX_LINKING_WEIGHT = 64
LINKING_ROUND_COUNT = 3


def assign_buckets(canopies: Canopies, *required_clusters: IntArray) -> IntArray:
    """Return each face's bucket, shape (face_count,). Any range of buckets is a random sample.

    Args:
        required_clusters: Cluster indices of the faces. No bucket divides one of these clusters.
    """
    canopy_indices = renumber_clusters(canopies.root_rows).astype(np.int32)
    weights = np.bincount(canopy_indices).clip(max=MAX_CANOPY_WEIGHT).astype(float)
    components: IntArray = np.arange(len(weights), dtype=np.int32)
    for cluster_indices in required_clusters:
        components = _join_by_clusters(components, canopy_indices, cluster_indices)
    for _ in range(LINKING_ROUND_COUNT):
        components = _follow_best_links(components, canopy_indices, weights, canopies.links)

    buckets = split_randomly(np.bincount(components, weights), BUCKET_WEIGHT)
    return buckets[components][canopy_indices]


def split_randomly(weights: FloatArray | IntArray, max_mean_weight: int) -> IntArray:
    """Return the index of each item's group, for random groups of about equal weight."""
    order = np.random.default_rng(0).permutation(len(weights))
    group_weight = weights.sum() / np.ceil(weights.sum() / max_mean_weight)
    start_weights = weights[order].cumsum() - weights[order]
    groups = np.empty(len(weights), np.int32)
    groups[order] = renumber_clusters((start_weights // group_weight).astype(int))
    return groups


def _join_by_clusters(
    components: IntArray, canopy_indices: IntArray, cluster_indices: IntArray
) -> IntArray:
    face_components = components[canopy_indices]
    cluster_components = np.empty(cluster_indices.max() + 1, np.int32)
    cluster_components[cluster_indices] = face_components
    targets = cluster_components[cluster_indices]
    is_divided = targets != face_components
    component_count = components.max() + 1
    joined = label_components(component_count, face_components[is_divided], targets[is_divided])
    return joined[components]


def _follow_best_links(
    components: IntArray, canopy_indices: IntArray, weights: FloatArray, links: Records
) -> IntArray:
    """Join each light component to the one that it has the best link to (Borůvka's algorithm)."""
    ends = [components[canopy_indices[links[name]]] for name in ("source", "target")]
    sources = np.concatenate(ends)
    targets = np.concatenate(ends[::-1])
    scores = np.tile(links["score"], 2)
    component_weights = np.bincount(components, weights)
    scores[(sources == targets) | (component_weights[sources] >= MAX_LINKING_WEIGHT)] = -np.inf

    best_scores = np.full(len(component_weights), np.finfo(np.float32).min)
    np.maximum.at(best_scores, sources, scores)
    is_best = scores == best_scores[sources]
    return label_components(len(component_weights), sources[is_best], targets[is_best])[components]
