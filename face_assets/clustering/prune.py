"""Step 7: delete each cluster that is close to larger ones, yet was not merged with any.

One person under two identities harms training more than a lost cluster does.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from face_assets.clustering.bisection import bisect_clusters
from face_assets.clustering.calibration import (
    CHANGE_PENALTY,
    CONFIDENCE_TEMPERATURE,
    Calibration,
)
from face_assets.clustering.candidates import MISSING_LOG_ODDS, Candidates, find_candidates
from face_assets.clustering.clusters import NO_CLUSTER, Clusters, summarize_clusters
from face_assets.clustering.embedding_dataset import EmbeddingDataset
from face_assets.clustering.fitting import fit_model
from face_assets.clustering.outlier_clusters import find_outlier_pairs
from face_assets.clustering.passes import ClusteringPass
from face_assets.clustering.reassignment import score_memberships
from face_assets.clustering.within_person_whitening import whiten_clusters
from face_assets.config import ClusteringSettings
from face_assets.utils.arrays import BoolArray, FloatArray, IntArray
from face_assets.utils.group_by import find_first_rows


class PruneResult(NamedTuple):
    cluster_indices: IntArray  # NO_CLUSTER for a deleted face
    confidence: FloatArray
    passes: list[ClusteringPass]


def prune_clusters(
    dataset: EmbeddingDataset,
    cluster_indices: IntArray,
    impostor_std: float,
    settings: ClusteringSettings,
    was_deleted: BoolArray | None = None,
) -> PruneResult:
    """Delete the ambiguous clusters and faces, and compute each face's confidence.

    The confidence is P(no larger cluster shows the cluster's person) * P(the face shows them).

    Args:
        dataset: Centered embeddings, without duplicates.
        cluster_indices: The merge's result, shape (face_count,).
        was_deleted: Whether the previous round, if any, deleted each face.
    """
    schedule = settings.prune
    clusters = whiten_clusters(summarize_clusters(dataset, cluster_indices))
    # Deleting a cluster changes no other, so one search serves all passes. No merge pass has
    # used this seed.
    candidates = find_candidates(clusters, settings, seed=settings.merge.max_passes)
    fitted = fit_model(clusters, candidates, impostor_std, is_converged=True)
    if settings.merge.threshold != "auto":
        fitted = replace(fitted, fixed_threshold=settings.merge.threshold)
    unlisted_odds = fitted.compute_unlisted_odds(
        candidates.features, candidates.cosines[:, -1], clusters
    )
    person_probabilities = candidates.compute_person_probabilities(
        candidates.compute_log_odds(fitted), unlisted_odds
    )
    memberships = _compute_memberships(clusters, candidates, fitted)

    is_automatic = schedule.threshold == "auto"
    deletion_log_odds = np.zeros(len(dataset), np.float32)
    if is_automatic and was_deleted is not None:
        deletion_log_odds = np.where(was_deleted, CHANGE_PENALTY, -CHANGE_PENALTY)
    is_ambiguous = is_automatic & (memberships < expit(deletion_log_odds))

    is_outlier_pair = find_outlier_pairs(clusters, candidates) & is_automatic

    is_kept = np.ones(len(clusters), bool)
    remaining_indices = cluster_indices
    passes = []
    for pass_index in range(schedule.max_passes):
        calibration = replace(fitted, threshold_decrement=schedule.decay * pass_index)
        if schedule.threshold != "auto":
            calibration = replace(calibration, fixed_threshold=schedule.threshold)
        log_odds = candidates.compute_log_odds(calibration)
        log_odds += clusters.average_per_cluster(deletion_log_odds)[:, None]
        is_applied = _choose_deletions(
            candidates,
            np.where(is_outlier_pair, np.inf, log_odds),
            is_kept,
            unlisted_odds if is_automatic else None,
        )
        is_deleted = is_applied.any(axis=1)
        is_kept &= ~is_deleted
        is_remaining = is_kept[cluster_indices] & ~is_ambiguous
        remaining_indices = np.where(is_remaining, cluster_indices, NO_CLUSTER)
        passes.append(
            ClusteringPass(
                cluster_indices, remaining_indices, calibration, candidates, log_odds, is_applied
            )
        )
        if is_deleted.mean() <= schedule.min_fall:
            break

    confidence = person_probabilities[cluster_indices] * memberships
    return PruneResult(remaining_indices, confidence.astype(np.float32), passes)


def _choose_deletions(
    candidates: Candidates,
    log_odds: FloatArray,
    is_kept: BoolArray,
    unlisted_odds: FloatArray | None,
) -> BoolArray:
    """Return a mask of the one candidate for which each cluster is deleted, if it is.

    With `unlisted_odds`, the odds of all larger clusters add up, which makes the threshold looser
    than the merge's. Without them, the most probable candidate alone decides.
    """
    is_competitor = candidates.is_larger & is_kept[:, None] & is_kept[candidates.indices]
    log_odds = np.where(is_competitor, log_odds, MISSING_LOG_ODDS)
    best_entries = np.arange(len(log_odds)), log_odds.argmax(axis=1)
    has_conflict = log_odds[best_entries] > 0
    if unlisted_odds is not None:
        has_conflict = candidates.compute_person_probabilities(log_odds, unlisted_odds) < 0.5
        has_conflict &= is_competitor[best_entries]
    is_applied = np.zeros(log_odds.shape, bool)
    # The larger cluster must remain.
    is_applied[best_entries] = has_conflict & ~has_conflict[candidates.indices[best_entries]]
    return is_applied


def _compute_memberships(
    clusters: Clusters, candidates: Candidates, calibration: Calibration
) -> FloatArray:
    """Return the probability that each face shows the person of its cluster's best face."""
    split_log_odds = bisect_clusters(clusters, candidates.features.hubness, calibration)
    memberships = expit(-split_log_odds / CONFIDENCE_TEMPERATURE)
    scores = score_memberships(clusters, candidates, calibration)
    unlisted_odds = calibration.compute_unlisted_odds(scores.faces, scores.last_cosines, clusters)
    competing_log_odds = np.c_[scores.neighbor_log_odds, np.log1p(unlisted_odds)]  # 1: a new person
    margins = scores.own_log_odds - np.logaddexp.reduce(competing_log_odds, axis=1)
    memberships[scores.rows] *= expit(margins / CONFIDENCE_TEMPERATURE)
    best_first = np.lexsort((-memberships, clusters.cluster_indices))
    memberships[best_first[find_first_rows(clusters.cluster_indices[best_first])]] = 1
    return memberships
