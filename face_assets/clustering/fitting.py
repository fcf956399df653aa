"""Fitting the likelihood model to the current clusters, some of which are parts of one person."""

from dataclasses import replace

import numpy as np

from face_assets.clustering.calibration import (
    DEFAULT_DEGREES_OF_FREEDOM,
    Calibration,
    fit_calibration,
)
from face_assets.clustering.candidates import Candidates
from face_assets.clustering.clusters import Clusters
from face_assets.clustering.impostors import MAX_PAIRED_FACES
from face_assets.clustering.size_prior import fit_size_prior

# benchmarks/clustering_accuracy.py measures the effect of each of these.
PRIOR_ITERATION_COUNT = 3  # of expectation maximization, in each pass
DEGREES_OF_FREEDOM_RANGE = (20, 200)
SKEW_PER_TAIL_WEIGHT = 2.5  # the skew times the degrees of freedom
PRIOR_PAIR_COUNT = 200  # the weight of the default degrees of freedom


def fit_model(
    clusters: Clusters, candidates: Candidates, impostor_std: float, is_converged: bool
) -> Calibration:
    """Return `fit_calibration`'s result, with the impostors' tail and a better size prior."""
    calibration = fit_calibration(clusters, impostor_std, is_converged)
    degrees_of_freedom = _fit_degrees_of_freedom(clusters, impostor_std)
    calibration = replace(calibration, degrees_of_freedom=degrees_of_freedom)
    return _refit_size_prior(candidates, calibration, clusters.dataset.sampling_fraction)


def _fit_degrees_of_freedom(clusters: Clusters, impostor_std: float) -> float:
    """Estimate the weight of the impostors' tail, which is heavier under a weak model.

    The tail itself also holds the pairs that are one person. So this measures the skew that comes
    with it: the excess of pairs 2 to 3 standard deviations above the mean over those below it.
    """
    stride = 1 + len(clusters) // MAX_PAIRED_FACES
    sample = clusters.centroids[np.argsort(clusters.size_ranks)[::stride]]
    cosines = sample @ sample.T  # holds each pair twice
    np.fill_diagonal(cosines, 0)
    cosines -= cosines.sum() / max(cosines.size - len(sample), 1)
    np.fill_diagonal(cosines, 0)
    distances = abs(cosines)
    tail_cosines = cosines[(distances > 2 * impostor_std) & (distances < 3 * impostor_std)]
    lower_count, upper_count = (tail_cosines < 0).sum() / 2, (tail_cosines > 0).sum() / 2
    prior_excess = PRIOR_PAIR_COUNT * SKEW_PER_TAIL_WEIGHT / DEFAULT_DEGREES_OF_FREEDOM
    skew = (upper_count - lower_count + prior_excess) / (lower_count + PRIOR_PAIR_COUNT)
    min_degrees, max_degrees = DEGREES_OF_FREEDOM_RANGE
    return float(1 / np.clip(skew / SKEW_PER_TAIL_WEIGHT, 1 / max_degrees, 1 / min_degrees))


def _refit_size_prior(
    candidates: Candidates, calibration: Calibration, sampling_fraction: float
) -> Calibration:
    """Count each cluster only as far as it is a person, by expectation maximization.

    So unmatched poor faces, which could be anyone, are no evidence of many one-photo people.
    """
    sizes = candidates.features.size
    pair_sizes = sizes[:, None], sizes[candidates.indices]
    log_ratios = candidates.compute_log_odds(calibration)
    log_ratios -= calibration.compute_prior_log_odds(*pair_sizes)
    for _ in range(PRIOR_ITERATION_COUNT):
        log_odds = log_ratios + calibration.compute_prior_log_odds(*pair_sizes)
        person_probabilities = candidates.compute_person_probabilities(log_odds)
        concentration, distribution = fit_size_prior(sizes, person_probabilities, sampling_fraction)
        calibration = replace(
            calibration, concentration=concentration, size_distribution=distribution
        )
    return calibration
