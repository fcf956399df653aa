"""Simulated label noise: the collection's own faces, injected into labels of other people.

The paper replaces photos at random, which never gives a label a second large cluster. Here noise
moves as whole clusters, and some labels get a second person who resembles theirs.
"""

from typing import NamedTuple

import numpy as np

from face_assets.label_cleaning.cores import LabelCores
from face_assets.label_cleaning.nodes import NodeSet
from face_assets.utils.arrays import BoolArray, IntArray
from face_assets.utils.group_by import factorize_keys

UNLABELED_FACES_PER_LABEL = 3  # injected if the labels have little noise of their own
SECOND_PERSON_FRACTION = 0.15  # of the labels get a second person
MAX_SECOND_PERSON_RATIO = 0.7  # their face count, relative to the label's core
MAX_NOISE_COSINE = 0.5  # between centroids: a closer cluster may show the label's own person


class NoiseNodes(NamedTuple):
    face_indices: IntArray
    label_indices: IntArray


class InjectedNodes(NamedTuple):
    nodes: NodeSet
    is_core: BoolArray
    is_signal: BoolArray


def sample_impostor_noise(
    cores: LabelCores, is_sampled_label: BoolArray, rng: np.random.Generator
) -> NoiseNodes:
    """Move the faces outside the sampled labels' cores to other sampled labels, by cluster."""
    nodes = cores.nodes
    collection = nodes.collection
    is_donor = ~cores.is_core & is_sampled_label[nodes.label_indices]
    if is_donor.sum() >= is_sampled_label.sum():
        face_indices = nodes.face_indices[is_donor]
        original_labels = nodes.label_indices[is_donor]
        label_pool = original_labels  # a label receives noise in proportion to its own
    else:
        label_pool = np.flatnonzero(is_sampled_label)
        unlabeled_faces = np.setdiff1d(np.arange(len(collection)), nodes.face_indices)
        face_count = UNLABELED_FACES_PER_LABEL * len(label_pool)
        face_indices = rng.permutation(unlabeled_faces)[:face_count]
        original_labels = np.full(len(face_indices), cores.label_count)  # equal to no label

    cluster_indices = factorize_keys(original_labels, collection.cluster_indices[face_indices])
    new_labels = rng.choice(label_pool, len(cluster_indices))[cluster_indices]
    is_moved = new_labels != original_labels
    return _select_certain_noise(cores, face_indices[is_moved], new_labels[is_moved])


def sample_second_person_noise(
    cores: LabelCores, is_sampled_label: BoolArray, rng: np.random.Generator
) -> NoiseNodes:
    """Copy part of the most similar label's core into some sampled labels, like a relative."""
    core_nodes = cores.nodes.select_nodes(cores.is_core)
    core_sizes = cores.clusters.sizes
    is_recipient = rng.random(cores.label_count) < SECOND_PERSON_FRACTION
    recipients = np.flatnonzero(is_sampled_label & is_recipient)

    _, nearest_labels = cores.nearest_centroids
    first_faces = core_nodes.face_indices[core_nodes.label_starts[recipients]]
    similar_labels = nearest_labels[first_faces, 1]  # rank 0 is the recipient itself
    donors = np.where(similar_labels >= 0, similar_labels, recipients)

    max_face_counts = (MAX_SECOND_PERSON_RATIO * core_sizes[recipients]).astype(int)
    face_counts = np.minimum(core_sizes[donors], max_face_counts)
    output_starts = np.cumsum(face_counts) - face_counts
    offsets_in_core = np.arange(face_counts.sum()) - output_starts.repeat(face_counts)
    donor_nodes = core_nodes.label_starts[donors].repeat(face_counts) + offsets_in_core
    face_indices = core_nodes.face_indices[donor_nodes]
    return _select_certain_noise(cores, face_indices, recipients.repeat(face_counts))


def add_noise_nodes(
    cores: LabelCores, is_signal: BoolArray, noise: list[NoiseNodes]
) -> InjectedNodes:
    """Combine `noise` with those of `cores.nodes` that `is_signal` selects."""
    signal_nodes = cores.nodes.select_nodes(is_signal)
    parts: list[NodeSet | NoiseNodes] = [signal_nodes, *noise]
    face_indices = np.concatenate([part.face_indices for part in parts])
    label_indices = np.concatenate([part.label_indices for part in parts])
    noise_count = len(face_indices) - len(signal_nodes)
    is_core = np.pad(cores.is_core[is_signal], (0, noise_count))
    order = np.argsort(label_indices, kind="stable")
    nodes = NodeSet(cores.nodes.collection, face_indices[order], label_indices[order])
    return InjectedNodes(nodes, is_core[order], is_signal=order < len(signal_nodes))


def _select_certain_noise(
    cores: LabelCores, face_indices: IntArray, label_indices: IntArray
) -> NoiseNodes:
    collection = cores.nodes.collection
    cluster_centroids = collection.clusters.centroids[collection.cluster_indices[face_indices]]
    cosines = (cluster_centroids * cores.clusters.centroids[label_indices]).sum(axis=1)
    is_noise = cosines < MAX_NOISE_COSINE
    return NoiseNodes(face_indices[is_noise], label_indices[is_noise])
