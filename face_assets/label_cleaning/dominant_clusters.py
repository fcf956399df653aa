"""The dominant cluster of each label, which decides whose label it is."""

import numpy as np

from face_assets.clustering.clusters import Clusters, renumber_clusters, summarize_clusters
from face_assets.label_cleaning.nodes import NodeSet, find_connected_components
from face_assets.utils.arrays import BoolArray, IntArray, compute_row_dot_products
from face_assets.utils.group_by import count_equal_keys, factorize_keys, find_first_rows

# Cosines, in impostor standard deviations.
SINGLETON_LINK_THRESHOLD = 4.2  # above it, two singletons of one label are one person
VOTE_THRESHOLD = 2.7  # above it, a face may vote for a candidate

TIE_VOTE_FRACTION = 0.9  # of the winner's votes: a runner-up with as many is a tie
MIN_PHOTO_FRACTION = 0.15  # of the label's photos, which the winner's votes must reach


def find_dominant_clusters(nodes: NodeSet) -> BoolArray:
    """Return a mask of the nodes in their label's dominant cluster, shape (node_count,).

    A label has none after a tie, or if all its faces show different people. A face counts once,
    however many duplicates it has. A face that is a singleton in one of several labels is a
    placeholder image there, and has no vote.
    """
    is_dominant = np.zeros(len(nodes), bool)
    if not len(nodes):
        return is_dominant
    has_several_labels = count_equal_keys(nodes.face_indices) > 1
    is_singleton = count_equal_keys(_cluster_within_labels(nodes)) == 1
    is_voter = ~(has_several_labels & is_singleton)
    if is_voter.any():
        is_dominant[is_voter] = _select_dominant_clusters_by_vote(nodes.select_nodes(is_voter))
    return is_dominant


def _cluster_within_labels(nodes: NodeSet) -> IntArray:
    """Split the open-set clusters by label, and link similar singletons that share a label."""
    cluster_indices = factorize_keys(nodes.label_indices, nodes.cluster_indices)
    is_singleton = count_equal_keys(cluster_indices) == 1
    cosines, neighbor_nodes = nodes.neighbors
    is_similar = cosines > SINGLETON_LINK_THRESHOLD * nodes.collection.impostor_std
    is_linked = is_singleton[:, None] & is_singleton[neighbor_nodes] & is_similar
    components = find_connected_components(neighbor_nodes, is_linked)
    return renumber_clusters(np.where(is_singleton, len(nodes) + components, cluster_indices))


def _select_dominant_clusters_by_vote(nodes: NodeSet) -> BoolArray:
    """Hold a vote between the two largest clusters of each label."""
    label_indices = renumber_clusters(nodes.label_indices)
    clusters = summarize_clusters(nodes.dataset, _cluster_within_labels(nodes))
    label_by_cluster = label_indices[find_first_rows(clusters.cluster_indices)]

    clusters_by_size = np.lexsort((-clusters.sizes, label_by_cluster))
    largest_ranks = find_first_rows(label_by_cluster[clusters_by_size])
    has_runner_up = np.bincount(label_by_cluster) > 1
    candidates = clusters_by_size[np.stack([largest_ranks, largest_ranks + has_runner_up])]

    vote_threshold = VOTE_THRESHOLD * nodes.collection.impostor_std
    votes = _count_votes(clusters, label_indices, candidates, vote_threshold)
    winners = candidates[votes.argmax(axis=0), np.arange(len(has_runner_up))]
    winner_votes = votes.max(axis=0)

    faces_in_photo = count_equal_keys(label_indices, nodes.photo_indices)
    photo_counts = np.bincount(label_indices, weights=1 / faces_in_photo)
    is_decided = votes.min(axis=0) < TIE_VOTE_FRACTION * winner_votes
    is_decided &= winner_votes >= MIN_PHOTO_FRACTION * photo_counts
    is_decided &= ~has_runner_up | (clusters.sizes[winners] > 1)
    return is_decided[label_indices] & (clusters.cluster_indices == winners[label_indices])


def _count_votes(
    clusters: Clusters, label_indices: IntArray, candidates: IntArray, vote_threshold: float
) -> IntArray:
    """Return the votes for `candidates`, the cluster indices of shape (2, label_count).

    A member votes for its cluster. Every other node votes for the nearer candidate, because a
    person's atypical photos often form clusters of their own.
    """
    node_candidates = candidates[:, label_indices]
    cosines = np.empty(node_candidates.shape, np.float32)
    for rows, embeddings in clusters.dataset.iterate_blocks():
        for rank, candidate_clusters in enumerate(node_candidates):
            centroids = clusters.centroids[candidate_clusters[rows]]
            cosines[rank, rows] = compute_row_dot_products(embeddings, centroids)
    cosines[node_candidates == clusters.cluster_indices] = np.inf

    is_nearer = cosines.argmax(axis=0) == np.arange(len(candidates))[:, None]
    is_vote = is_nearer & (cosines > vote_threshold)
    label_count = candidates.shape[1]
    return np.stack([np.bincount(label_indices[mask], minlength=label_count) for mask in is_vote])
