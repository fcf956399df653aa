"""Step 6: merge the clusters that show one person, in passes with a decaying threshold."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from face_assets.clustering.bisection import bisect_clusters
from face_assets.clustering.candidates import Candidates, find_candidates
from face_assets.clustering.clusters import renumber_clusters, summarize_clusters
from face_assets.clustering.embedding_dataset import EmbeddingDataset
from face_assets.clustering.fitting import fit_model
from face_assets.clustering.passes import ClusteringPass
from face_assets.clustering.reassignment import reassign_faces, score_memberships
from face_assets.clustering.within_person_whitening import whiten_clusters
from face_assets.config import ClusteringSettings
from face_assets.utils.arrays import BoolArray, FloatArray, IntArray

WARMUP_PASS_COUNT = 2  # after these, the clusters are complete enough to fit the model to


def merge_clusters(
    dataset: EmbeddingDataset,
    cluster_indices: IntArray,
    impostor_std: float,
    settings: ClusteringSettings,
    change_penalty: float = 0.0,
) -> Iterator[ClusteringPass]:
    """Yield each pass. The last one's `clusters_after` is the result.

    Each pass fits the model again. After the warm-up it also reassigns single faces, and the last
    pass splits the clusters that show two people.

    Args:
        dataset: Centered embeddings, without duplicates.
        cluster_indices: The initial clusters, numbered without gaps, shape (face_count,).
        change_penalty: In log odds. Positive if those clusters are the previous round's result.
    """
    schedule = settings.merge
    warmup_pass_count = 0 if change_penalty else min(WARMUP_PASS_COUNT, schedule.max_passes - 1)
    clusters = summarize_clusters(dataset, cluster_indices)
    for pass_index in range(schedule.max_passes):
        is_converged = pass_index >= warmup_pass_count
        if pass_index == warmup_pass_count:
            clusters = whiten_clusters(clusters)
        candidates = find_candidates(clusters, settings, pass_index, is_converged)
        calibration = replace(
            fit_model(clusters, candidates, impostor_std, is_converged),
            fixed_threshold=None if schedule.threshold == "auto" else schedule.threshold,
            threshold_decrement=schedule.decay * pass_index,
            change_penalty=change_penalty,
        )
        log_odds = candidates.compute_log_odds(calibration)
        target_clusters, is_applied = _choose_merge_targets(candidates, log_odds)
        clusters_before = clusters.cluster_indices
        clusters_after = target_clusters[clusters_before]
        if is_converged:
            scores = score_memberships(clusters, candidates, calibration)
            clusters_after = reassign_faces(clusters, target_clusters, scores, change_penalty)
        clusters = summarize_clusters(clusters.dataset, renumber_clusters(clusters_after))

        clusters_after = clusters.cluster_indices
        removed_fraction = 1 - len(clusters) / len(target_clusters)
        # Parts of one large person are few clusters, but many faces.
        merged_sizes = candidates.features.size[is_applied.any(axis=1)]
        merged_fraction = (merged_sizes - 1).sum() / len(dataset)
        is_stable = max(removed_fraction, merged_fraction) <= schedule.min_fall
        has_plateaued = is_stable and pass_index > warmup_pass_count
        if has_plateaued or pass_index == schedule.max_passes - 1:
            hubness = clusters.average_per_cluster(candidates.features.hubness[clusters_before])
            is_split = bisect_clusters(clusters, hubness, calibration) > 2 * change_penalty
            clusters_after = renumber_clusters(clusters_after + len(clusters) * is_split)
        yield ClusteringPass(
            clusters_before, clusters_after, calibration, candidates, log_odds, is_applied
        )
        if has_plateaued:
            return


def _choose_merge_targets(
    candidates: Candidates, log_odds: FloatArray
) -> tuple[IntArray, BoolArray]:
    """Return each cluster's target, and a mask of the chosen candidates.

    A cluster joins its most probable candidate only if that is larger and joins no other cluster
    in this pass, which prevents chaining.
    """
    own_indices = np.arange(len(log_odds))
    best_entries = (own_indices, log_odds.argmax(axis=1))
    best_candidates = candidates.indices[best_entries]
    is_merged = (log_odds[best_entries] > 0) & candidates.is_larger[best_entries]
    is_merged &= ~is_merged[best_candidates]
    is_applied = np.zeros(log_odds.shape, bool)
    is_applied[best_entries] = is_merged
    return np.where(is_merged, best_candidates, own_indices), is_applied
