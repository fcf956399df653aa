"""Each cluster's top N nearest clusters: the candidates for a merge or a deletion."""

from dataclasses import dataclass

import numpy as np

from face_assets.clustering.calibration import Calibration, ClusterFeatures
from face_assets.clustering.clusters import Clusters, gather_sparse_entries
from face_assets.clustering.impostors import IMPOSTOR_PRIOR_WEIGHT
from face_assets.clustering.neighbor_index import (
    MISSING_COSINE,
    BucketedIndex,
    NeighborIndex,
    create_cluster_index,
)
from face_assets.config import ClusteringSettings
from face_assets.utils.arrays import BoolArray, FloatArray, IntArray

MISSING_LOG_ODDS = -1000.0  # of a padding entry

SIGNATURE_DRAW_COUNT = 4  # faces in a sampled signature
PLAUSIBLE_CANDIDATE_COUNT = 2  # the nearest may be the same person; the others measure hubness


@dataclass(frozen=True)
class Candidates:
    """The first four arrays have shape (cluster_count, candidate_count), nearest first.

    A cluster with too few candidates is padded with its own index and `MISSING_COSINE`.
    """

    cosines: FloatArray
    indices: IntArray
    shared_photo_counts: IntArray
    is_larger: BoolArray  # whether the candidate is larger than the cluster, with ties broken
    features: ClusterFeatures  # of each cluster
    median_density: float | None  # None if hubness cannot be measured

    @property
    def pair_features(self) -> tuple[ClusterFeatures, ClusterFeatures]:
        own_indices = np.arange(len(self.indices))[:, None]
        return self.features.select_rows(own_indices), self.features.select_rows(self.indices)

    def compute_log_odds(self, calibration: Calibration) -> FloatArray:
        """Return the log odds that each candidate shows its cluster's person."""
        log_odds = calibration.compute_log_odds(
            self.cosines, *self.pair_features, self.shared_photo_counts
        )
        return np.where(self.cosines == MISSING_COSINE, MISSING_LOG_ODDS, log_odds)

    def compute_person_probabilities(
        self, log_odds: FloatArray, unlisted_odds: FloatArray | float = 0.0
    ) -> FloatArray:
        """Return the probability that no larger cluster shows each cluster's person."""
        odds = np.exp(log_odds.clip(-50, 50)) * self.is_larger  # within the range of float32
        return 1 / (1 + odds.sum(axis=1) + unlisted_odds)


def find_candidates(
    clusters: Clusters, settings: ClusteringSettings, seed: int, is_converged: bool = True
) -> Candidates:
    """Index the clusters' signatures and find each one's top N (steps 6 and 7).

    Args:
        is_converged: False while one person may have many clusters, which would be mistaken for
            hubness.
    """
    own_indices = np.arange(len(clusters))
    is_sampled = settings.signature == "sampled"
    signatures = clusters.centroids
    if is_sampled:
        signatures = clusters.sample_signatures(SIGNATURE_DRAW_COUNT, np.random.default_rng(seed))
    index = create_cluster_index(signatures, clusters.dataset, clusters.cluster_indices, seed)
    cosines, indices = index.find_neighbors(signatures, settings.candidates, own_indices)
    if is_sampled:
        cosines = _estimate_centroid_cosines(clusters, cosines, indices)

    has_hubness = is_converged and len(clusters) >= IMPOSTOR_PRIOR_WEIGHT
    median_density = None
    hubness = np.zeros(len(clusters), np.float32)
    if has_hubness:
        densities = measure_densities(index, signatures, own_indices, cosines)
        median_density = float(np.median(densities))
        hubness = compute_hubness(densities, median_density)
    features = build_cluster_features(clusters, hubness)

    co_occurrences = clusters.photo_face_counts @ clusters.photo_face_counts.T
    shared_photo_counts = gather_sparse_entries(co_occurrences, own_indices[:, None], indices)
    is_larger = clusters.size_ranks[indices] > clusters.size_ranks[:, None]
    return Candidates(cosines, indices, shared_photo_counts, is_larger, features, median_density)


def build_cluster_features(clusters: Clusters, hubness: FloatArray) -> ClusterFeatures:
    quality = clusters.dataset.quality
    relative_quality = clusters.average_per_cluster(quality - quality.mean())
    return ClusterFeatures(clusters.sizes.astype(np.int32), relative_quality, hubness)


def measure_densities(
    index: NeighborIndex | BucketedIndex,
    queries: FloatArray,
    own_clusters: IntArray,
    cosines: FloatArray,
) -> FloatArray:
    """Return each query's mean cosine to its nearest impostor clusters.

    Args:
        cosines: From `index.find_neighbors`, shape (query_count, candidate_count).
    """
    farther_cosines = cosines[:, PLAUSIBLE_CANDIDATE_COUNT:]
    impostor_cosines = index.select_impostor_cosines(queries, own_clusters, farther_cosines)
    return impostor_cosines.clip(0).sum(axis=1) / max(impostor_cosines.shape[1], 1)


def compute_hubness(densities: FloatArray, median_density: float) -> FloatArray:
    """Return each density's excess. A far higher one comes from parts of the query's own person."""
    return (densities - median_density).clip(-median_density / 2, median_density / 2)


def _estimate_centroid_cosines(
    clusters: Clusters, signature_cosines: FloatArray, indices: IntArray
) -> FloatArray:
    """Sampled signatures estimate the dot product of two clusters' means, so divide by norms."""
    mean_norms = (clusters.sum_norms / clusters.sizes).astype(np.float32)
    norm_products = mean_norms[:, None] * mean_norms[indices]
    estimates = (signature_cosines / norm_products).clip(0, 1)
    return np.where(signature_cosines == MISSING_COSINE, signature_cosines, estimates)
