"""The distribution of impostor pairs (faces of different people) in a collection.

A model gives impostors a positive mean cosine, and groups of people share further directions.
Removing both lets one calibration serve every model and collection.
"""

from dataclasses import dataclass

import numpy as np

from face_assets.clustering.clusters import scatter_add_rows
from face_assets.clustering.leader_clustering import assign_leaders
from face_assets.utils.arrays import (
    MIN_NORM,
    FloatArray,
    IntArray,
    compute_row_dot_products,
    l2_normalize,
)

# Priors. SFace measures a mean impostor cosine of 0.056 and a standard deviation of 0.092
# (benchmarks/synthetic.py). A weight is a pseudo-count of people.
DEFAULT_IMPOSTOR_COSINE = 0.05
DEFAULT_IMPOSTOR_STD = 0.09
IMPOSTOR_PRIOR_WEIGHT = 30
MAX_COSINE_ABOVE_PRIOR = 0.15  # a higher mean cosine indicates a collection of few people
DEFAULT_GENUINE_DISTANCE = 0.4
GENUINE_PRIOR_WEIGHT = 5
MAX_UNALTERED_COPY_DISTANCE = 0.07  # a resized, cropped or recompressed copy is seldom further

# Selecting one face a person. Tuned.
LINK_STD_COUNT = 5.5  # two faces are one person above this many impostor standard deviations,
MIN_LINK_COSINE = 0.25  # limited to this range of centered cosines
MAX_LINK_COSINE = 0.45
LEADER_PASS_COUNT = 3

# Damping the directions that groups of people share. Tuned.
SHARED_DIRECTION_COUNT = 16
DAMPING_EXPONENT = 0.4  # 0.5 would whiten them fully
MIN_EIGENVALUE = 1e-6  # a smaller one does not count toward the covariance's rank

MAX_PAIRED_FACES = 1024  # limits pair statistics to half a million pairs
MAD_TO_STD = 1.48  # for a normal distribution


@dataclass(frozen=True)
class ImpostorStatistics:
    """Estimates for one model on one collection.

    Attributes:
        mean_cosine: Of impostor pairs, before centering.
        cosine_std: Of impostor pairs, after centering.
        center: Shape (embedding_dim,).
        shared_directions: Orthogonal, shape (direction_count, embedding_dim). Each has a squared
            norm equal to the fraction of its component that centering removes.
        genuine_distance: The typical cosine distance between two photos of one person.
    """

    mean_cosine: float
    cosine_std: float
    center: FloatArray
    shared_directions: FloatArray
    genuine_distance: float = DEFAULT_GENUINE_DISTANCE

    def center_embeddings(self, embeddings: FloatArray) -> FloatArray:
        """Return L2-normalized embeddings among which impostors have a cosine of about 0."""
        return _center_embeddings(embeddings, self.center, self.shared_directions)


def estimate_impostor_statistics(
    sample: FloatArray, prior_mean_cosine: float
) -> ImpostorStatistics:
    """Estimate on about one face a person, so that a person with many photos counts once.

    The estimates shrink toward the priors when the sample has few people.

    Args:
        sample: L2-normalized, shape (sample_size, embedding_dim).
        prior_mean_cosine: From `impostor_priors`.
    """
    max_mean_cosine = prior_mean_cosine + MAX_COSINE_ABOVE_PRIOR
    centered_sample = l2_normalize(sample - _compute_center(sample, max_mean_cosine))
    representative_rows, genuine_distance = _select_representatives(centered_sample)
    representatives = sample[representative_rows]
    person_count, embedding_dim = representatives.shape
    sample_weight = person_count**2 / (person_count**2 + IMPOSTOR_PRIOR_WEIGHT**2)

    mean_cosine = prior_mean_cosine
    if person_count > 1:
        observed_mean = float(compute_pair_cosines(representatives).mean())
        mean_cosine += sample_weight * (min(observed_mean, max_mean_cosine) - mean_cosine)
    has_many_people = person_count > IMPOSTOR_PRIOR_WEIGHT
    center = _compute_center(representatives if has_many_people else sample, mean_cosine)

    shared_directions: FloatArray = np.zeros((0, embedding_dim), np.float32)
    if person_count > 2 * IMPOSTOR_PRIOR_WEIGHT:
        shared_directions = _find_shared_directions(l2_normalize(representatives - center))

    variance = DEFAULT_IMPOSTOR_STD**2
    if person_count > 2:
        centered = _center_embeddings(representatives, center, shared_directions)
        variance += sample_weight * (float(compute_pair_cosines(centered).var()) - variance)
    return ImpostorStatistics(
        mean_cosine, variance**0.5, center, shared_directions, genuine_distance
    )


def compute_pair_cosines(embeddings: FloatArray) -> FloatArray:
    """Return the cosine of each unordered pair among at most `MAX_PAIRED_FACES` rows."""
    stride = 1 + len(embeddings) // MAX_PAIRED_FACES
    subsample = embeddings[::stride]
    return (subsample @ subsample.T)[np.triu_indices(len(subsample), 1)]


def compute_robust_std(values: FloatArray) -> float:
    """Return the standard deviation that the median absolute deviation implies."""
    absolute_deviations = abs(values - np.median(values))
    return float(MAD_TO_STD * np.median(absolute_deviations))


def compute_link_cosine(embeddings: FloatArray, std_count: float, max_cosine: float) -> float:
    """Return the cosine above which two of these centered embeddings count as one person."""
    cosines = compute_pair_cosines(embeddings)
    cosine_std = compute_robust_std(cosines) if len(cosines) else 1
    return float(np.clip(std_count * cosine_std, MIN_LINK_COSINE, max_cosine))


def _center_embeddings(
    embeddings: FloatArray, center: FloatArray, shared_directions: FloatArray
) -> FloatArray:
    """Work in place on one copy, since every pass calls this for every block."""
    centered = embeddings - center
    centered -= (centered @ shared_directions.T) @ shared_directions
    centered /= np.sqrt(compute_row_dot_products(centered, centered)).clip(MIN_NORM)[:, None]
    return centered


def _compute_center(embeddings: FloatArray, mean_cosine: float) -> FloatArray:
    """Return the multiple t of the mean m whose subtraction removes `mean_cosine`.

    The mean dot product falls from |m|^2 to (1 - t)^2 |m|^2, so
    t = 1 - sqrt(1 - mean_cosine / |m|^2).
    """
    mean = embeddings.sum(axis=0) / max(len(embeddings), 1)
    squared_norm = max(float(mean @ mean), MIN_NORM)
    removed_fraction = np.clip(mean_cosine / squared_norm, 0, 1)
    return mean * np.float32(1 - np.sqrt(1 - removed_fraction))


def _select_representatives(sample: FloatArray) -> tuple[IntArray, float]:
    """Return the rows of about one face a person, and the typical genuine distance.

    Leader clustering is repeated on the clusters' sums, which attract the faces that a person's
    first face missed.
    """
    link_cosine = compute_link_cosine(sample, LINK_STD_COUNT, MAX_LINK_COSINE)
    representative_rows: IntArray = np.arange(len(sample))
    sums = sample
    sizes = np.ones(len(sample))
    for pass_index in range(LEADER_PASS_COUNT):
        largest_first = np.argsort(-sizes, kind="stable")
        sorted_sums = sums[largest_first]
        leader_rows, cosines = assign_leaders(l2_normalize(sorted_sums), link_cosine)
        if pass_index == 0:
            genuine_distance = _estimate_genuine_distance(leader_rows, cosines)
        leaders, cluster_indices = np.unique(leader_rows, return_inverse=True)
        sums = np.zeros((len(leaders), sample.shape[1]), np.float32)
        scatter_add_rows(sums, cluster_indices, sorted_sums)
        representative_rows = representative_rows[largest_first[leaders]]
        sizes = np.bincount(cluster_indices, sizes[largest_first]).astype(float)
    return representative_rows, genuine_distance


def _estimate_genuine_distance(leader_rows: IntArray, leader_cosines: FloatArray) -> float:
    """Return the median over people, so that many copies of one photo do not dominate."""
    is_follower = leader_rows != np.arange(len(leader_rows))
    is_distinct_photo = is_follower & (leader_cosines < 1 - MAX_UNALTERED_COPY_DISTANCE)
    _, person_indices = np.unique(leader_rows[is_distinct_photo], return_inverse=True)
    distance_sums = np.bincount(person_indices, 1 - leader_cosines[is_distinct_photo])
    mean_distances = distance_sums / np.bincount(person_indices)
    prior_distances = [DEFAULT_GENUINE_DISTANCE] * GENUINE_PRIOR_WEIGHT
    return float(np.median([*mean_distances, *prior_distances]))


def _find_shared_directions(representatives: FloatArray) -> FloatArray:
    """Return the top principal components, scaled by their variance beyond sampling noise.

    They encode attributes such as sex, age, pose and ancestry.
    """
    person_count, embedding_dim = representatives.shape
    variances, components = np.linalg.eigh(representatives.T @ representatives / person_count)
    rank = embedding_dim
    if person_count > embedding_dim:
        rank = max(int((variances > MIN_EIGENVALUE).sum()), 1)
    noise_variance = (1 + np.sqrt(rank / person_count)) ** 2 / rank  # the Marchenko-Pastur edge
    variance_ratios = np.maximum(variances[-SHARED_DIRECTION_COUNT:] / noise_variance, 1)
    retained_fractions = variance_ratios**-DAMPING_EXPONENT
    directions = components[:, -SHARED_DIRECTION_COUNT:] * np.sqrt(1 - retained_fractions)
    return directions.T.astype(np.float32)
