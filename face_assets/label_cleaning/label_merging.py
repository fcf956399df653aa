"""Identities: the labels that have a dominant cluster, merged where they show one person."""

from typing import NamedTuple

import numpy as np
import polars as pl

from face_assets.clustering.calibration import Calibration, build_size_features, fit_calibration
from face_assets.clustering.clusters import renumber_clusters, summarize_clusters
from face_assets.clustering.neighbor_index import NeighborIndex
from face_assets.label_cleaning.collection import FaceCollection
from face_assets.label_cleaning.cores import LabelCores
from face_assets.label_cleaning.dominant_clusters import find_dominant_clusters
from face_assets.label_cleaning.linear_model import expand_cores
from face_assets.label_cleaning.nodes import NodeSet, build_nodes, find_connected_components
from face_assets.label_cleaning.noisy_labels import NO_IDENTITY, NO_LABEL, NoisyLabels
from face_assets.utils.arrays import IntArray
from face_assets.utils.group_by import find_first_rows

MERGE_CANDIDATE_COUNT = 4  # nearest other cores, per label
# Of the cosine expected for one person. Two labels are evidence of two people, so it is strict.
MERGE_COSINE_FRACTION = 0.74


class Identities(NamedTuple):
    cores: LabelCores  # after merging, so that its label indices are identity indices
    canonical_label_indices: IntArray  # the label that names each identity
    identity_by_label: IntArray  # NO_IDENTITY for a label without a dominant cluster


def find_identities(collection: FaceCollection, noisy_labels: NoisyLabels) -> Identities | None:
    """Return one identity per labeled person, or None if no label has a dominant cluster."""
    nodes = _build_label_nodes(collection, noisy_labels)
    is_core = find_dominant_clusters(nodes)
    if not is_core.any():
        return None
    core_nodes = nodes.select_nodes(is_core)
    labels_with_core = np.unique(core_nodes.label_indices)
    merge_targets = _find_merge_targets(core_nodes)
    identity_by_label = np.full(len(noisy_labels.labels), NO_IDENTITY)
    identity_by_label[labels_with_core] = renumber_clusters(merge_targets)

    identity_indices = identity_by_label[nodes.label_indices]
    has_identity = identity_indices != NO_IDENTITY
    merged_nodes, merged_node_indices = build_nodes(
        collection, nodes.face_indices[has_identity], identity_indices[has_identity]
    )
    is_merged_core = np.bincount(merged_node_indices, weights=is_core[has_identity]) > 0
    return Identities(
        cores=expand_cores(LabelCores(merged_nodes, is_merged_core)),
        canonical_label_indices=labels_with_core[np.unique(merge_targets)],
        identity_by_label=identity_by_label,
    )


def fit_label_calibration(collection: FaceCollection, label_count: int) -> Calibration:
    """Return the open-set clusters' calibration, with a prior that any label is a new person."""
    open_set = fit_calibration(collection.clusters, collection.impostor_std, is_converged=True)
    concentration = max(open_set.concentration, label_count)
    return Calibration(open_set.genuine_cosine, collection.impostor_std, concentration)


def _build_label_nodes(collection: FaceCollection, noisy_labels: NoisyLabels) -> NodeSet:
    """Return the nodes of every label that is not forgotten."""
    labeled_faces = noisy_labels.faces.filter(pl.col("label_index") != NO_LABEL)
    face_indices = labeled_faces["face_index"].to_numpy()
    label_indices = labeled_faces["label_index"].to_numpy()
    is_usable = ~noisy_labels.is_forgotten[label_indices]
    nodes, _ = build_nodes(collection, face_indices[is_usable], label_indices[is_usable])
    return nodes


def _find_merge_targets(core_nodes: NodeSet) -> IntArray:
    """Return, for each core in label order, the index of the largest core of the same person."""
    cores = summarize_clusters(core_nodes.dataset, renumber_clusters(core_nodes.label_indices))
    core_indices = np.arange(len(cores))
    index = NeighborIndex(cores.centroids)
    cosines, candidates = index.find_neighbors(cores.centroids, MERGE_CANDIDATE_COUNT, core_indices)

    calibration = fit_label_calibration(core_nodes.collection, len(cores))
    size_features = build_size_features(cores.sizes)
    first = size_features.select_rows(core_indices[:, None])
    second = size_features.select_rows(candidates)
    expected_cosines = calibration.compute_expected_cosine(first, second)
    shared_photo_counts = np.zeros_like(candidates)
    log_odds = calibration.compute_log_odds(cosines, first, second, shared_photo_counts)
    is_same_person = (cosines >= MERGE_COSINE_FRACTION * expected_cosines) & (log_odds > 0)

    person_indices = find_connected_components(candidates, is_same_person)
    cores_by_size = np.lexsort((-cores.sizes, person_indices))
    largest_cores = cores_by_size[find_first_rows(person_indices[cores_by_size])]
    return largest_cores[person_indices]
