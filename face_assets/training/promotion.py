"""The criteria by which a candidate model replaces the baseline model."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from face_assets.clustering.clusters import summarize_clusters
from face_assets.clustering.embedding_dataset import create_in_memory_dataset
from face_assets.clustering.impostors import estimate_impostor_statistics
from face_assets.clustering.search import search_shard
from face_assets.clustering.steps import run_merge_step
from face_assets.config import ClusteringSettings
from face_assets.training.verification_metrics import (
    compute_fold_accuracies,
    compute_roc_contributions,
)
from face_assets.utils.arrays import BoolArray, FloatArray, IntArray

SIGNIFICANCE_LEVEL = 0.1  # of a one-sided t-test on the gain in mean TAR
JACKKNIFE_GROUP_COUNT = 10
MIN_HELD_OUT_PEOPLE = 4
ACCURACY_DECIMALS = 9  # accuracies that differ only by float rounding are tied


class PromotionDecision(NamedTuple):
    baseline_accuracy: float
    candidate_accuracy: float
    is_improved: bool


INCONCLUSIVE = PromotionDecision(0.0, 0.0, is_improved=False)


def decide_promotion_on_pairs(
    baseline_cosines: FloatArray, candidate_cosines: FloatArray, is_same_person: BoolArray
) -> PromotionDecision:
    """Compare the 10-fold accuracies on a verification set. The mean TAR breaks a tie.

    All three arrays have the shape (pair_count,).
    """

    def compute_metrics(cosines: FloatArray) -> tuple[float, float]:
        accuracy = compute_fold_accuracies(cosines, is_same_person).mean()
        contributions = compute_roc_contributions(cosines[is_same_person], cosines[~is_same_person])
        return round(float(accuracy), ACCURACY_DECIMALS), float(contributions.mean())

    baseline_metrics = compute_metrics(baseline_cosines)
    candidate_metrics = compute_metrics(candidate_cosines)
    is_improved = candidate_metrics > baseline_metrics
    return PromotionDecision(baseline_metrics[0], candidate_metrics[0], is_improved)


def decide_promotion_on_held_out_faces(
    baseline_embeddings: FloatArray, candidate_embeddings: FloatArray, impostor_cosine: float
) -> PromotionDecision:
    """Compare the mean TAR, averaged over people, on faces that neither model was trained on.

    The held-out clusters are the baseline's own output, so as labels they would favor it. Instead
    each model clusters the faces again, and only the pairs on which both agree are scored. Both
    may have split one person, so a cluster and its nearest neighbor give no impostor pairs.

    Args:
        baseline_embeddings, candidate_embeddings: shape (face_count, embedding_dim).
        impostor_cosine: the prior for the mean cosine of impostor pairs.
    """
    if len(baseline_embeddings) < 2 * MIN_HELD_OUT_PEOPLE:
        return INCONCLUSIVE
    baseline_clusters = _cluster_faces(baseline_embeddings, impostor_cosine)
    candidate_clusters = _cluster_faces(candidate_embeddings, impostor_cosine)

    # Each mask has the shape (face_count, face_count).
    is_baseline_match = baseline_clusters[:, None] == baseline_clusters
    is_candidate_match = candidate_clusters[:, None] == candidate_clusters
    is_uncertain = _find_neighboring_pairs(baseline_embeddings, baseline_clusters)
    is_uncertain |= _find_neighboring_pairs(candidate_embeddings, candidate_clusters)
    is_genuine = np.triu(is_baseline_match & is_candidate_match, 1)
    is_impostor = np.triu(~(is_baseline_match | is_candidate_match | is_uncertain), 1)

    genuine_people = np.unique(baseline_clusters[is_genuine.any(axis=1)])
    if len(genuine_people) < MIN_HELD_OUT_PEOPLE or not is_impostor.any():
        return INCONCLUSIVE
    # The jackknife leaves out people, with all their pairs: the few impostor pairs that set a low
    # FAR's threshold affect every person's rate at once.
    group_count = min(JACKKNIFE_GROUP_COUNT, len(genuine_people))
    group_by_cluster = np.arange(baseline_clusters.max() + 1) % group_count
    group_by_cluster[genuine_people] = np.arange(len(genuine_people)) % group_count
    face_groups = group_by_cluster[baseline_clusters].astype(np.int8)
    genuine_faces, _ = is_genuine.nonzero()
    genuine_groups = face_groups[genuine_faces]
    pair_people = baseline_clusters[genuine_faces]
    pair_weights = 1 / np.bincount(pair_people)[pair_people]
    first_groups = np.broadcast_to(face_groups[:, None], is_impostor.shape)[is_impostor]
    second_groups = np.broadcast_to(face_groups, is_impostor.shape)[is_impostor]

    def compute_rates(embeddings: FloatArray) -> FloatArray:
        """Return the mean TAR without each group in turn, and then with all groups."""
        cosines = embeddings @ embeddings.T
        genuine_cosines, impostor_cosines = cosines[is_genuine], cosines[is_impostor]
        rates = []
        for group in range(group_count + 1):
            is_included = genuine_groups != group
            included_impostors = impostor_cosines[
                (first_groups != group) & (second_groups != group)
            ]
            if not len(included_impostors):
                included_impostors = impostor_cosines
            contributions = compute_roc_contributions(
                genuine_cosines[is_included], included_impostors
            )
            rates.append(np.average(contributions, weights=pair_weights[is_included]))
        return np.array(rates)

    baseline_rates = compute_rates(baseline_embeddings)
    candidate_rates = compute_rates(candidate_embeddings)
    gains = candidate_rates - baseline_rates
    standard_error = np.sqrt((group_count - 1) * gains[:-1].var())
    critical_value = stdtrit(group_count - 1, 1 - SIGNIFICANCE_LEVEL)
    is_improved = bool(gains[-1] > critical_value * standard_error)
    return PromotionDecision(float(baseline_rates[-1]), float(candidate_rates[-1]), is_improved)


def _cluster_faces(embeddings: FloatArray, impostor_cosine: float) -> IntArray:
    """Return each face's cluster index after search and merge (steps 5 and 6)."""
    dataset = create_in_memory_dataset(embeddings)
    settings = ClusteringSettings()
    impostors = estimate_impostor_statistics(dataset.sample_embeddings(), impostor_cosine)
    search_result = search_shard(dataset, impostors, settings.search)
    return run_merge_step(dataset, search_result, impostors, settings).inherited_cluster_indices


def _find_neighboring_pairs(embeddings: FloatArray, cluster_indices: IntArray) -> BoolArray:
    """Return, for each pair of faces, whether one's cluster is the nearest to the other's."""
    centered = create_in_memory_dataset(embeddings - embeddings.mean(axis=0))
    centroids = summarize_clusters(centered, cluster_indices).centroids
    self_penalty = 2 * np.eye(len(centroids))
    nearest_clusters = (centroids @ centroids.T - self_penalty).argmax(axis=1)
    is_nearest = nearest_clusters[cluster_indices][:, None] == cluster_indices
    return is_nearest | is_nearest.T
