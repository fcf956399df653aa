"""Scoring each face against its own cluster and the nearest others, to correct its assignment."""

from typing import NamedTuple

import numpy as np

from face_assets.clustering.calibration import Calibration, ClusterFeatures
from face_assets.clustering.candidates import (
    MISSING_LOG_ODDS,
    Candidates,
    compute_hubness,
    measure_densities,
)
from face_assets.clustering.clusters import Clusters, gather_sparse_entries
from face_assets.clustering.neighbor_index import MISSING_COSINE, create_cluster_index
from face_assets.utils.arrays import FloatArray, IntArray

# Against all prior alternatives. Such a face is not compared with other clusters, to save time.
CERTAIN_LOG_ODDS = 7.0


class MembershipScores(NamedTuple):
    """The uncertain faces. Log odds are relative to the face being a new person."""

    rows: IntArray
    own_log_odds: FloatArray  # shape (row_count,)
    neighbors: IntArray  # the nearest other clusters, shape (row_count, candidate_count)
    neighbor_log_odds: FloatArray
    faces: ClusterFeatures
    last_cosines: FloatArray  # to the last of those clusters


def score_memberships(
    clusters: Clusters, candidates: Candidates, calibration: Calibration
) -> MembershipScores:
    """Score each face against its cluster without it and, if that is uncertain, against others.

    Singletons are left out, since the merge decides on them.
    """
    dataset = clusters.dataset
    own_clusters = clusters.cluster_indices
    face_quality = (dataset.quality - dataset.quality.mean()).astype(np.float32)
    size, quality, hubness = candidates.features.select_rows(own_clusters)
    other_counts = (size - 1).clip(1)
    others = ClusterFeatures(
        other_counts, quality + (quality - face_quality) / other_counts, hubness
    )
    faces = ClusterFeatures(np.ones_like(size), face_quality, hubness)
    own_cosines = clusters.leave_one_out_cosines
    photo_counts = clusters.photo_face_counts
    own_photo_counts = gather_sparse_entries(photo_counts, own_clusters, dataset.photo_indices)
    own_photo_counts = (own_photo_counts - 1).clip(0)
    log_odds = calibration.compute_log_odds(own_cosines, faces, others, own_photo_counts)
    face_count = len(dataset) / dataset.sampling_fraction
    alternative_log_odds = np.log1p(face_count / calibration.concentration)
    is_uncertain = (log_odds < CERTAIN_LOG_ODDS + alternative_log_odds) & (size > 1)

    rows = np.flatnonzero(is_uncertain)
    queries = dataset.select_faces(is_uncertain).load_embeddings()
    index = create_cluster_index(clusters.centroids, dataset, own_clusters)
    candidate_count = candidates.indices.shape[1]
    cosines, neighbors = index.find_neighbors(queries, candidate_count, own_clusters[rows])
    faces = faces.select_rows(rows)
    if candidates.median_density is not None:
        densities = measure_densities(index, queries, own_clusters[rows], cosines)
        faces = faces._replace(hubness=compute_hubness(densities, candidates.median_density))
    own_log_odds = calibration.compute_log_odds(
        own_cosines[rows], faces, others.select_rows(rows), own_photo_counts[rows]
    )
    neighbor_log_odds = calibration.compute_log_odds(
        cosines,
        faces.select_rows(np.arange(len(rows))[:, None]),
        candidates.features.select_rows(neighbors),
        gather_sparse_entries(photo_counts, neighbors, dataset.photo_indices[rows, None]),
    )
    neighbor_log_odds[cosines == MISSING_COSINE] = MISSING_LOG_ODDS
    return MembershipScores(rows, own_log_odds, neighbors, neighbor_log_odds, faces, cosines[:, -1])


def reassign_faces(
    clusters: Clusters, target_clusters: IntArray, scores: MembershipScores, change_penalty: float
) -> IntArray:
    """Return each face's cluster after a merge: its own, the best other one, or a new one.

    A face whose cluster takes part in a merge has outdated scores, and waits for the next pass.

    Args:
        target_clusters: The cluster that each cluster joins, or its own index.
        change_penalty: The calibration has subtracted it from every score. The own cluster gains
            it instead.
    """
    cluster_indices = target_clusters[clusters.cluster_indices]
    own_clusters = clusters.cluster_indices[scores.rows]
    own_log_odds = scores.own_log_odds + 2 * change_penalty
    part_counts = np.bincount(target_clusters, minlength=len(clusters))[own_clusters]
    best_entries = np.arange(len(scores.rows)), scores.neighbor_log_odds.argmax(axis=1)

    new_rows = scores.rows[(own_log_odds < 0) & (part_counts == 1)]
    cluster_indices[new_rows] = len(clusters) + np.arange(len(new_rows))
    is_moved = (scores.neighbor_log_odds[best_entries] > own_log_odds.clip(0)) & (part_counts > 0)
    best_clusters = target_clusters[scores.neighbors[best_entries]]
    cluster_indices[scores.rows[is_moved]] = best_clusters[is_moved]
    return cluster_indices
