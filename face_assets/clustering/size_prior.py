"""The prior odds that two clusters are one person, from the collection's distribution of sizes.

Let N(n) be the number of people with n faces. A face joins a cluster of n faces, instead of being
a new person, with the Good-Turing odds (n + 1) N(n + 1) / (N(n) N(1)). A cluster of b faces is one
of about (n + b) / b^2 parts into which a person can fall, so it joins a larger one with the odds

    (n + b) N(n + b) / (b^2 N(n) N(b))

With Lotka's law, N(n) = N(1) / n^2, these are the odds of a Chinese restaurant process. The fitted
N deviates from that law wherever the collection does, as when every person has about ten faces.
"""

from typing import NamedTuple

import numpy as np

from face_assets.utils.arrays import FloatArray, IntArray

# benchmarks/clustering_accuracy.py measures the effect of both.
SIZE_BANDWIDTH = 0.15  # of the kernel that smooths the histogram of log sizes
PRIOR_SINGLETON_COUNT = 4  # the weight of Lotka's law in the estimate


class SizeDistribution(NamedTuple):
    """N(n) = N(1) / n^2 * exp(deviation), interpolated between the `sizes`."""

    sizes: FloatArray
    deviations: FloatArray

    def compute_log_odds(self, first_sizes: IntArray, second_sizes: IntArray) -> FloatArray:
        """Return the prior log odds of one person, for N(1) = 1."""
        merged_sizes = first_sizes + second_sizes
        max_size = first_sizes.max(initial=0) + second_sizes.max(initial=0)
        all_sizes = np.arange(max_size + 1).clip(1)
        deviations = np.interp(all_sizes, self.sizes, self.deviations).astype(np.float32)
        log_sizes = np.log(all_sizes, dtype=np.float32)
        larger_sizes = np.maximum(first_sizes, second_sizes)
        lotka_log_odds = 2 * log_sizes[larger_sizes] - log_sizes[merged_sizes]
        deviation = deviations[merged_sizes] - deviations[first_sizes] - deviations[second_sizes]
        return lotka_log_odds + deviation


LOTKA_DISTRIBUTION = SizeDistribution(sizes=np.ones(1), deviations=np.zeros(1))


def fit_size_prior(
    cluster_sizes: IntArray, person_probabilities: FloatArray, sampling_fraction: float
) -> tuple[float, SizeDistribution]:
    """Return the collection's N(1), and N(n) by kernel smoothing.

    Args:
        person_probabilities: That each cluster is not a part of a larger one's person.
        sampling_fraction: Of the collection's people, which these clusters represent.
    """
    histogram = np.bincount(cluster_sizes, person_probabilities, minlength=2)
    observed_sizes = 2 + np.flatnonzero(histogram[2:])
    # Every size up to about 30, and then geometric steps to the largest possible merge.
    sizes = np.unique(np.geomspace(2, 2 * len(histogram), 128).round())
    log_ratios = np.log(sizes[:, None] / observed_sizes)
    kernels = np.exp(-((log_ratios / SIZE_BANDWIDTH) ** 2) / 2) / sizes[:, None]
    kernels /= np.gradient(sizes) @ kernels

    singleton_count = histogram[1] + PRIOR_SINGLETON_COUNT
    scaled_counts = sizes**2 * (kernels @ histogram[observed_sizes]) + PRIOR_SINGLETON_COUNT
    deviations = np.log(scaled_counts / singleton_count)
    distribution = SizeDistribution(np.r_[1, sizes], np.r_[0, deviations])
    return float(singleton_count / sampling_fraction), distribution
