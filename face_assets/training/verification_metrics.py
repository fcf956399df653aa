"""Verification metrics from the cosines of pairs. A pair is accepted above a threshold.

A genuine pair shows one person, and an impostor pair two. TAR and FAR, the true and the false
accept rate, are the accepted fractions of each.
"""

import numpy as np

from face_assets.sources.verification_pairs import DEFAULT_FOLD_COUNT
from face_assets.utils.arrays import BoolArray, FloatArray

MIN_FALSE_ACCEPT_RATE = 1e-5
MAX_FALSE_ACCEPT_RATE = 0.1
COSINE_BOUND = 3.0  # the midpoint between it and any cosine is at least 1


def compute_fold_accuracies(
    cosines: FloatArray, is_same_person: BoolArray, fold_count: int = DEFAULT_FOLD_COUNT
) -> FloatArray:
    """Return each unshuffled fold's accuracy, at the best threshold for the other folds.

    This is LFW's protocol. Both arrays have the shape (pair_count,).
    """
    pair_indices = np.arange(len(cosines))
    accuracies = []
    for test_indices in np.array_split(pair_indices, min(fold_count, len(cosines))):
        other_indices = np.delete(pair_indices, test_indices)
        threshold = _find_best_threshold(cosines[other_indices], is_same_person[other_indices])
        is_accepted = cosines[test_indices] > threshold
        accuracies.append((is_accepted == is_same_person[test_indices]).mean())
    return np.array(accuracies)


def compute_true_accept_rates(
    genuine_cosines: FloatArray, impostor_cosines: FloatArray, false_accept_rates: FloatArray
) -> FloatArray:
    """Return, for each FAR, the highest TAR of any threshold that does not exceed that FAR."""
    candidate_thresholds = np.append(np.sort(impostor_cosines)[::-1], -np.inf)
    # The 1e-9 keeps a product such as 0.29 * 100 from rounding down to 28.
    false_accept_counts = (false_accept_rates * len(impostor_cosines) + 1e-9).astype(int)
    thresholds = candidate_thresholds[false_accept_counts]
    false_reject_counts = np.searchsorted(np.sort(genuine_cosines), thresholds, side="right")
    return 1 - false_reject_counts / len(genuine_cosines)


def compute_roc_contributions(
    genuine_cosines: FloatArray, impostor_cosines: FloatArray
) -> FloatArray:
    """Return, for each genuine pair, the fraction of the log FAR range in which it is accepted.

    Their mean is the area under the ROC curve with FAR on a log scale, that is the mean TAR. It
    has a far lower variance than the TAR at one FAR.
    """
    impostor_count = len(impostor_cosines)
    false_accept_counts = impostor_count - np.searchsorted(
        np.sort(impostor_cosines), genuine_cosines
    )
    min_measurable_rate = max(MIN_FALSE_ACCEPT_RATE, 1 / impostor_count)
    min_rate = min(min_measurable_rate, MAX_FALSE_ACCEPT_RATE / 10)  # at least one decade
    rates = (false_accept_counts / impostor_count).clip(min_rate, MAX_FALSE_ACCEPT_RATE)
    return np.log(MAX_FALSE_ACCEPT_RATE / rates) / np.log(MAX_FALSE_ACCEPT_RATE / min_rate)


def _find_best_threshold(cosines: FloatArray, is_same_person: BoolArray) -> float:
    """Return a midpoint of two distinct cosines, so that tied pairs fall on one side of it."""
    distinct_cosines, cosine_ranks = np.unique(cosines.astype(float), return_inverse=True)
    # Rejecting an impostor pair gains a correct decision, and rejecting a genuine pair loses one.
    rejection_gains = np.bincount(cosine_ranks, np.where(is_same_person, -1, 1))
    best_interval = np.cumsum([0, *rejection_gains]).argmax()
    interval_edges = np.concatenate([[-COSINE_BOUND], distinct_cosines, [COSINE_BOUND]])
    return float(interval_edges[best_interval : best_interval + 2].mean())
