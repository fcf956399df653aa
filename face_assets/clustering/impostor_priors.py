"""The prior mean impostor cosine of a model, which may place all embeddings close together."""

import numpy as np

from face_assets.clustering.impostors import (
    DEFAULT_IMPOSTOR_COSINE,
    DEFAULT_IMPOSTOR_STD,
    IMPOSTOR_PRIOR_WEIGHT,
    MAX_COSINE_ABOVE_PRIOR,
    MAX_LINK_COSINE,
    compute_link_cosine,
    compute_pair_cosines,
    compute_robust_std,
)
from face_assets.clustering.leader_clustering import assign_leaders
from face_assets.utils.arrays import FloatArray, l2_normalize

OUTLIER_QUANTILE = 0.002
OUTLIER_STD_COUNT = 6  # no impostor pair lies this far below the impostors' median
QUARTILE_STD_COUNT = 0.674  # of a normal distribution

# Detecting many clusters in a mean-centered sample. Tuned.
CLUSTER_LINK_STD_COUNT = 4.2
MAX_CLUSTER_LINK_COSINE = MAX_LINK_COSINE + 0.1
MIN_COPY_COSINE = 0.9
MAX_CLUSTERS_PER_PERSON = 3  # one person can have a few distinct appearances
MIN_FOLLOWER_FRACTION = 0.15  # of the sample, outside that many largest clusters

# Limits between impostors with a common offset and the faces of one person, at REFERENCE_DIM.
# Each comment gives the two ranges, as measured with two models on four public sets.
REFERENCE_DIM = 128
MIN_DISPERSION_SAMPLE_SIZE = 8
MAX_DISTANCE_VARIATION = 0.155  # std / mean of pair distances: 0.09 to 0.14, and from 0.16
MAX_RADIUS_VARIATION = 0.09  # std / mean of distances to the mean: 0.04 to 0.08, and from 0.1
MAX_CENTERED_STD = 0.11  # of cosines, which is robust to varying norms: about 0.1, and from 0.12


def estimate_prior_from_probe(sample: FloatArray, probe_embedding: FloatArray) -> float:
    """Return the prior of a model that embeds images without a face as `probe_embedding`.

    If faces are close even to those images, impostors are equally close.
    """
    mean_cosine = float(sample.sum(axis=0) @ probe_embedding) / max(len(sample), 1)
    return mean_cosine if mean_cosine > 2 * MAX_COSINE_ABOVE_PRIOR else DEFAULT_IMPOSTOR_COSINE


def estimate_prior_from_sample(sample: FloatArray) -> float:
    """Return the prior of an unknown model.

    Embeddings that are all close show either one person, or many people with a common offset.
    Many people form many clusters once centered, or are all about equally far apart. One person's
    faces leave only noise, which varies widely with pose and quality.

    Args:
        sample: L2-normalized, shape (sample_size, embedding_dim).
    """
    if len(sample) < 2:
        return DEFAULT_IMPOSTOR_COSINE
    cosines = compute_pair_cosines(sample)
    median_cosine = np.median(cosines)
    if median_cosine < 2 * DEFAULT_IMPOSTOR_COSINE:
        return DEFAULT_IMPOSTOR_COSINE
    outlier_cosine = float(median_cosine) - OUTLIER_STD_COUNT * compute_robust_std(cosines)
    if np.quantile(cosines, OUTLIER_QUANTILE) < min(outlier_cosine, DEFAULT_IMPOSTOR_COSINE):
        return DEFAULT_IMPOSTOR_COSINE  # the outliers are the impostors, and the rest one person
    if not _has_many_clusters(sample) and not _has_impostor_dispersion(sample, cosines):
        return DEFAULT_IMPOSTOR_COSINE

    # The lower quartile is an impostor pair even if there are only two people.
    quartile = float(np.quantile(cosines, 0.25))
    implied_mean_cosine = quartile + QUARTILE_STD_COUNT * DEFAULT_IMPOSTOR_STD * (1 - quartile)
    mean = sample.mean(axis=0)
    return min(float(mean @ mean), implied_mean_cosine)


def _has_many_clusters(sample: FloatArray) -> bool:
    centered = l2_normalize(sample - sample.mean(axis=0))
    link_cosine = compute_link_cosine(centered, CLUSTER_LINK_STD_COUNT, MAX_CLUSTER_LINK_COSINE)
    leader_rows, leader_cosines = assign_leaders(centered, link_cosine)
    is_follower = (leader_rows != np.arange(len(sample))) & (leader_cosines < MIN_COPY_COSINE)
    follower_counts = np.sort(np.bincount(leader_rows[is_follower]))
    remaining_follower_count = follower_counts[:-MAX_CLUSTERS_PER_PERSON].sum()
    return bool(remaining_follower_count > MIN_FOLLOWER_FRACTION * len(sample))


def _has_impostor_dispersion(sample: FloatArray, pair_cosines: FloatArray) -> bool:
    """Return whether the sample varies as little as impostors do, by offset-invariant measures."""
    sample_size, embedding_dim = sample.shape
    if sample_size < MIN_DISPERSION_SAMPLE_SIZE:
        return False
    noise_scale = max(1, (REFERENCE_DIM / embedding_dim) ** 0.5)
    mean_distance = 1 - np.mean(pair_cosines)
    if np.std(pair_cosines) < noise_scale * MAX_DISTANCE_VARIATION * mean_distance:
        return True
    if sample_size < IMPOSTOR_PRIOR_WEIGHT:
        return False
    residuals = sample - sample.mean(axis=0)
    radii = np.linalg.norm(residuals, axis=1)
    if radii.std() < noise_scale * MAX_RADIUS_VARIATION * radii.mean():
        return True
    centered_std = compute_robust_std(compute_pair_cosines(l2_normalize(residuals)))
    return centered_std < noise_scale * MAX_CENTERED_STD
