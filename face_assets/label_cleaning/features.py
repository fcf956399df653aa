"""The cleaner's input features: each node's similarity to its own label and to the others.

Cosines are measured in impostor standard deviations, so the features depend on no model's
embedding dimension or scale. `benchmarks/ablation.py` compares them with raw embeddings.
"""

from typing import NamedTuple

import numpy as np

from face_assets.label_cleaning.cores import LabelCores
from face_assets.label_cleaning.nodes import NodeSet
from face_assets.utils.arrays import MIN_NORM, BoolArray, FloatArray
from face_assets.utils.group_by import factorize_keys

# In impostor standard deviations.
IMPOSTOR_CEILING = 4.5  # an impostor is rarely closer to any core or cluster
# SFace's cosine of a face to its person's centroid. A stronger model's features are limited to it,
# so that its threshold stays where impostors end.
GENUINE_COSINE = 8.0
MIN_EXPECTED_COSINE = 3.0  # so that even the poorest face needs some resemblance to be signal


class Features[Value](NamedTuple):
    """A saved cleaner depends on this order."""

    intercept: Value
    centroid_cosine: Value  # to the label's core, without the node
    nearest_core_cosine: Value  # to the nearest core node
    expected_cosine: Value  # the centroid_cosine of a signal node of this quality and label
    hubness: Value  # the mean cosine to the nearest other cores, minus the collection's median
    separate_cluster_cosine: Value  # to the node's open-set cluster, if that has no core node
    label_log_odds: Value  # that a node of this label is in its core


def compute_features(cores: LabelCores, nodes: NodeSet, is_core: BoolArray) -> FloatArray:
    """Return float32 features of shape (node_count, len(Features._fields)).

    Args:
        nodes: `cores.nodes`, or the same labels with noise injected.
        is_core: The mask of the `nodes` that are in `cores`.
    """
    impostor_std = nodes.collection.impostor_std
    centroid_cosines = cores.compute_centroid_cosines(nodes, is_core) / impostor_std
    neighbor_cosines, neighbor_nodes = nodes.neighbors
    is_padding = neighbor_nodes == np.arange(len(nodes))[:, None]
    is_core_neighbor = is_core[neighbor_nodes] & ~is_padding
    has_core_neighbor = is_core_neighbor.any(axis=1)
    nearest_cosines = np.where(is_core_neighbor, neighbor_cosines, -1).max(axis=1)
    nearest_cosines = np.where(has_core_neighbor, nearest_cosines / impostor_std, centroid_cosines)
    core_sizes = cores.clusters.sizes
    label_log_odds = np.log((core_sizes + 1) / (cores.nodes.label_sizes - core_sizes + 1))

    def shift_cosines(cosines: FloatArray) -> FloatArray:
        return np.minimum(cosines, GENUINE_COSINE) - IMPOSTOR_CEILING

    features = Features(
        intercept=np.ones(len(nodes)),
        centroid_cosine=shift_cosines(centroid_cosines),
        nearest_core_cosine=shift_cosines(nearest_cosines),
        expected_cosine=_predict_genuine_cosines(cores, nodes, is_core, centroid_cosines)
        - GENUINE_COSINE,
        hubness=_compute_hubness(cores, nodes) / impostor_std,
        separate_cluster_cosine=shift_cosines(
            _compute_separate_cluster_cosines(nodes, is_core) / impostor_std
        ).clip(0),
        label_log_odds=label_log_odds[nodes.label_indices],
    )
    return np.column_stack(features).astype(np.float32)


def _predict_genuine_cosines(
    cores: LabelCores, nodes: NodeSet, is_core: BoolArray, centroid_cosines: FloatArray
) -> FloatArray:
    """Regress the core nodes' cosines on pose, quality and norm, and add their label's offset."""
    label_indices = nodes.label_indices
    is_sample = is_core & (cores.clusters.sizes[label_indices] > 1)
    if not is_sample.any():
        return np.full(len(nodes), GENUINE_COSINE)
    mean_cosine = float(centroid_cosines[is_sample].mean())
    collection = nodes.collection
    log_norms = np.log(collection.norms.clip(MIN_NORM))
    face_covariates = [np.sin(np.radians(collection.yaw)) ** 2, collection.quality, log_norms]
    covariates = np.column_stack(face_covariates)[nodes.face_indices].astype(float)
    covariates -= covariates[is_sample].mean(axis=0)
    samples = covariates[is_sample]
    # Ridge regression, so that a few nodes give slopes near 0.
    gram_matrix = samples.T @ samples + np.eye(samples.shape[1])
    slopes = np.linalg.solve(gram_matrix, samples.T @ (centroid_cosines[is_sample] - mean_cosine))
    predictions = mean_cosine + covariates @ slopes

    residuals = (centroid_cosines - predictions) * is_sample
    other_residual_sums = np.bincount(label_indices, residuals)[label_indices] - residuals
    other_counts = np.bincount(label_indices, is_sample)[label_indices] - is_sample
    predictions += other_residual_sums / (other_counts + 1)
    predictions *= GENUINE_COSINE / max(mean_cosine, GENUINE_COSINE)
    return predictions.clip(MIN_EXPECTED_COSINE)


def _compute_hubness(cores: LabelCores, nodes: NodeSet) -> FloatArray:
    cosines, label_indices = cores.nearest_centroids
    is_own_label = label_indices[nodes.face_indices] == nodes.label_indices[:, None]
    other_cosines = np.where(is_own_label, 0, cosines[nodes.face_indices]).clip(0)
    other_cosines.sort()  # drop the least, which stands for the own label
    return other_cosines[:, 1:].mean(axis=1) - np.median(cosines[:, 1:].clip(0).mean(axis=1))


def _compute_separate_cluster_cosines(nodes: NodeSet, is_core: BoolArray) -> FloatArray:
    """A cluster that overlaps the core holds atypical photos of the same person, and gives 0."""
    clusters = nodes.collection.clusters
    cluster_indices = nodes.cluster_indices
    subcluster_indices = factorize_keys(nodes.label_indices, cluster_indices)
    core_node_counts = np.bincount(subcluster_indices, weights=is_core)[subcluster_indices]
    is_separate = (core_node_counts == 0) & (clusters.sizes[cluster_indices] > 1)
    is_member = np.ones(len(nodes), bool)
    return (
        clusters.compute_centroid_cosines(nodes.dataset, cluster_indices, is_member) * is_separate
    )
