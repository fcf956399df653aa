"""The log odds that two clusters show one person: a likelihood ratio fitted to the collection.

A face's embedding is its person's direction times a `signal` below 1, plus noise. The signal is
predicted from the face's quality. Averaging reduces the noise, so the centroids of one person have
an expected cosine that grows with both clusters' sizes and qualities. With Fisher's transform
z = atanh(cosine), which makes the spread independent of that expectation:

    one person:  z ~ StudentT(atanh(expected cosine), GENUINE_SCALE)
    two people:  z ~ StudentT(0, impostor scale)
    log odds = log likelihood ratio + the prior of `size_prior`

A poor face has a low expected cosine, so it gives little evidence for either hypothesis.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr

from face_assets.clustering.clusters import Clusters
from face_assets.clustering.size_prior import LOTKA_DISTRIBUTION, SizeDistribution, fit_size_prior
from face_assets.utils.arrays import MIN_NORM, BoolArray, FloatArray, IntArray

# benchmarks/clustering_accuracy.py measures the effect of each constant.
GENUINE_SCALE = 0.23  # in units of z
SHARED_PHOTO_PENALTY = 5.0  # log odds against two faces of one photo being one person
CHANGE_PENALTY = 0.7  # log(2): a retrained model favors its training clusters, so change needs 2:1

# The priors of the fitted values.
DEFAULT_GENUINE_COSINE = 0.55  # SFace measures 0.57 (benchmarks/synthetic.py)
DEFAULT_DEGREES_OF_FREEDOM = 24
DEFAULT_QUALITY_SLOPE = 0.6
PRIOR_FACE_COUNT = 10  # their weight

# Errors within a cluster support each other, so the model overstates a face's odds.
CONFIDENCE_TEMPERATURE = 1.5  # confidence = sigmoid(log odds / temperature)
MAX_CORRELATION = 0.99  # keeps atanh finite


class ClusterFeatures(NamedTuple):
    """One side of some pairs of clusters. A face counts as a cluster of size 1.

    The three arrays have one shape, which broadcasts against the other side's.
    """

    size: IntArray
    quality: FloatArray  # relative to the collection's mean
    hubness: FloatArray  # the mean cosine to nearby impostors, relative to the median cluster's

    def select_rows(self, rows: IntArray | BoolArray) -> "ClusterFeatures":
        return ClusterFeatures(self.size[rows], self.quality[rows], self.hubness[rows])


def build_size_features(sizes: IntArray) -> ClusterFeatures:
    """Return the features of clusters with these sizes, and average quality and hubness."""
    quality, hubness = np.zeros((2, len(sizes)), np.float32)
    return ClusterFeatures(sizes, quality, hubness)


class _Hypotheses(NamedTuple):
    """The two distributions of z for some pairs of clusters."""

    genuine_mean: FloatArray
    impostor_scale: float
    degrees_of_freedom: float

    def compute_log_ratio(self, cosines: FloatArray) -> FloatArray:
        """Return the log likelihood ratio. Each outer tail is flat, to keep it monotonic."""
        z = np.arctanh(cosines.clip(0, MAX_CORRELATION))
        genuine_deviations = (self.genuine_mean - z).clip(0) / GENUINE_SCALE
        genuine_term = self.degrees_of_freedom + genuine_deviations**2
        impostor_term = self.degrees_of_freedom + (z / self.impostor_scale) ** 2
        exponent = (self.degrees_of_freedom + 1) / 2
        log_scale_ratio = math.log(self.impostor_scale / GENUINE_SCALE)
        return exponent * np.log(impostor_term / genuine_term) + log_scale_ratio

    def find_cosines(self, log_ratios: FloatArray) -> FloatArray:
        """Invert `compute_log_ratio`: impostor_term = ratio * genuine_term is quadratic in z."""
        log_scale_ratio = math.log(self.impostor_scale / GENUINE_SCALE)
        ratio = np.exp(2 * (log_ratios - log_scale_ratio) / (self.degrees_of_freedom + 1))
        constant = self.degrees_of_freedom * (ratio - 1)
        z_above_mean = self.impostor_scale * np.sqrt(constant.clip(0))

        genuine_precision = ratio / GENUINE_SCALE**2
        linear = genuine_precision * self.genuine_mean
        constant = constant + linear * self.genuine_mean
        quadratic = self.impostor_scale**-2 - genuine_precision
        z_below_mean = constant / (linear + np.sqrt((linear**2 + quadratic * constant).clip(0)))
        z = np.where(z_above_mean > self.genuine_mean, z_above_mean, z_below_mean)
        return np.where(z > 0, np.tanh(z), -1)


@dataclass(frozen=True)
class Calibration:
    genuine_cosine: float  # the mean cosine of two faces of one person: the signal squared
    impostor_std: float
    concentration: float  # the number of people with one face only
    size_distribution: SizeDistribution = LOTKA_DISTRIBUTION
    quality_slope: float = DEFAULT_QUALITY_SLOPE  # signal per unit of quality
    degrees_of_freedom: float = DEFAULT_DEGREES_OF_FREEDOM  # of both distributions
    fixed_threshold: float | None = None  # a distance that replaces the calibrated threshold
    threshold_decrement: float = 0.0  # subtracted from either threshold
    change_penalty: float = 0.0  # log odds against merging what the previous round kept separate

    def compute_log_odds(
        self,
        cosines: FloatArray,
        first: ClusterFeatures,
        second: ClusterFeatures,
        shared_photo_counts: IntArray,
    ) -> FloatArray:
        """Return the log odds that each pair shows one person, in the shape of `cosines`."""
        hypotheses, cosine_offsets, prior_log_odds = self._describe_pairs(first, second)
        photo_penalty = SHARED_PHOTO_PENALTY * np.sqrt(shared_photo_counts, dtype=np.float32)
        log_ratios = hypotheses.compute_log_ratio(cosines - cosine_offsets)
        return log_ratios + prior_log_odds - photo_penalty

    def compute_prior_log_odds(self, first_sizes: IntArray, second_sizes: IntArray) -> FloatArray:
        log_odds = self.size_distribution.compute_log_odds(first_sizes, second_sizes)
        return log_odds - math.log(self.concentration)

    def compute_distance_threshold(
        self, first: ClusterFeatures, second: ClusterFeatures
    ) -> FloatArray:
        """Return the cosine distance at which each pair has even odds."""
        hypotheses, cosine_offsets, prior_log_odds = self._describe_pairs(first, second)
        return 1 - hypotheses.find_cosines(-prior_log_odds) - cosine_offsets

    def compute_expected_cosine(
        self, first: ClusterFeatures, second: ClusterFeatures
    ) -> FloatArray:
        """Return the mean cosine of each pair's centroids if both show one person."""
        return self._compute_signal(first) * self._compute_signal(second)

    def compute_unlisted_odds(
        self, queries: ClusterFeatures, last_cosines: FloatArray, clusters: Clusters
    ) -> FloatArray:
        """Return the odds that each query's person has a larger cluster beyond its candidates.

        They are the prior odds of all those clusters, times the probability of a genuine cosine
        below that of the last candidate. That is high for a poor face, which could be anyone.
        """
        if self.fixed_threshold is not None:
            return np.zeros_like(last_cosines)
        sizes, counts = np.unique(clusters.sizes, return_counts=True)
        query_sizes, size_indices = np.unique(queries.size, return_inverse=True)
        prior_odds = np.exp(self.compute_prior_log_odds(query_sizes[:, None], sizes))
        prior_odds *= sizes > query_sizes[:, None]
        total_odds = prior_odds @ counts / clusters.dataset.sampling_fraction
        typical_size = np.median(clusters.sizes[clusters.cluster_indices]).astype(int)
        typical_cluster = build_size_features(np.maximum(queries.size, typical_size))
        genuine_means = self._describe_pairs(queries, typical_cluster)[0].genuine_mean
        z = np.arctanh(last_cosines.clip(-MAX_CORRELATION, MAX_CORRELATION))
        miss_probabilities = stdtr(self.degrees_of_freedom, (z - genuine_means) / GENUINE_SCALE)
        return total_odds[size_indices] * miss_probabilities

    def _compute_signal(self, features: ClusterFeatures) -> FloatArray:
        """Return the expected cosine of a centroid to its person (Spearman-Brown formula)."""
        face_signal = self.genuine_cosine**0.5 + self.quality_slope * features.quality
        face_signal = face_signal.clip(self.impostor_std, MAX_CORRELATION)
        noise_variance = (1 - face_signal**2) / features.size.astype(np.float32)
        return face_signal / np.sqrt(face_signal**2 + noise_variance)

    def _describe_pairs(
        self, first: ClusterFeatures, second: ClusterFeatures
    ) -> tuple[_Hypotheses, FloatArray, FloatArray]:
        """Return the distributions, what to subtract from the cosines, and the prior log odds."""
        expected_cosines = self.compute_expected_cosine(first, second)
        scale_per_std = (1 - 2 / self.degrees_of_freedom) ** 0.5
        hypotheses = _Hypotheses(
            genuine_mean=np.arctanh(expected_cosines.clip(max=MAX_CORRELATION)),
            impostor_scale=scale_per_std * self.impostor_std,
            degrees_of_freedom=self.degrees_of_freedom,
        )
        if self.fixed_threshold is not None:
            # Shifting the threshold to this cosine gives it even odds, whatever its value.
            even_cosines = np.full_like(expected_cosines, 0.5)
            offsets = 1 - self.fixed_threshold + self.threshold_decrement - even_cosines
            return hypotheses, offsets, -hypotheses.compute_log_ratio(even_cosines)
        # Subtracting the pair's mean hubness is cross-domain similarity local scaling (CSLS).
        offsets = (first.hubness + second.hubness) / 2 + self.threshold_decrement
        prior_log_odds = self.compute_prior_log_odds(first.size, second.size)
        return hypotheses, offsets, prior_log_odds - self.change_penalty


def fit_calibration(clusters: Clusters, impostor_std: float, is_converged: bool) -> Calibration:
    """Estimate the signal and the size prior, taking each cluster for a person.

    Args:
        is_converged: False while the clusters hold only the easy faces, which overstate the
            genuine cosine.
    """
    sizes = clusters.sizes
    # |sum|^2 - size is the sum of the cosines of a cluster's size * (size - 1) ordered pairs.
    # Dividing by the size gives each cluster the weight size - 1.
    weighted_cosine_sum = ((clusters.sum_norms**2 - sizes) / sizes).sum()
    prior_cosine_sum = DEFAULT_GENUINE_COSINE * PRIOR_FACE_COUNT
    total_weight = (sizes - 1).sum() + PRIOR_FACE_COUNT
    genuine_cosine = float((weighted_cosine_sum + prior_cosine_sum) / total_weight)
    max_cosine = MAX_CORRELATION if is_converged else DEFAULT_GENUINE_COSINE
    genuine_cosine = min(max(genuine_cosine, impostor_std**2), max_cosine)
    return Calibration(
        genuine_cosine,
        impostor_std,
        *fit_size_prior(sizes, np.ones(len(sizes)), clusters.dataset.sampling_fraction),
        _fit_quality_slope(clusters, genuine_cosine),
    )


def _fit_quality_slope(clusters: Clusters, genuine_cosine: float) -> float:
    """Regress each face's signal, as the rest of its cluster measures it, on its quality."""
    other_counts = clusters.sizes[clusters.cluster_indices] - 1
    # The variance fraction of signal in the others' centroid, which weights the measurement.
    weights = other_counts * genuine_cosine / (1 + (other_counts - 1) * genuine_cosine)
    quality = clusters.dataset.quality
    deviations = quality - (weights @ quality) / max(weights.sum(), MIN_NORM)
    covariance = (np.sqrt(weights) * deviations) @ clusters.leave_one_out_cosines
    prior_weight = PRIOR_FACE_COUNT / 12  # a uniform quality has the variance 1 / 12
    slope = (covariance + prior_weight * DEFAULT_QUALITY_SLOPE) / (
        weights @ deviations**2 + prior_weight
    )
    return float(slope)
