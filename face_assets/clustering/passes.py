"""The record of one pass of merge or prune."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from face_assets.clustering.calibration import Calibration, build_size_features
from face_assets.clustering.candidates import Candidates
from face_assets.schemas import PASS_CANDIDATES
from face_assets.utils.arrays import BoolArray, FloatArray, IntArray

REPORTED_SIZE_PAIRS = ((1, 1), (1, 10), (10, 10))  # faces in each of two clusters


@dataclass(frozen=True)
class ClusteringPass:
    """What a pass evaluated and decided.

    Attributes:
        clusters_before, clusters_after: Cluster indices, shape (face_count,).
        log_odds: That each candidate shows its cluster's person, shape
            (cluster_count, candidate_count).
        is_applied: Whether the cluster was merged into, or deleted for, each candidate.
    """

    clusters_before: IntArray
    clusters_after: IntArray
    calibration: Calibration
    candidates: Candidates
    log_odds: FloatArray
    is_applied: BoolArray

    def build_candidate_table(self) -> pl.DataFrame:
        """Return the pass's rows of `schemas.PASS_CANDIDATES`."""
        candidates = self.candidates
        cluster_count, candidate_count = candidates.indices.shape
        own_indices = np.arange(cluster_count)
        thresholds = self.calibration.compute_distance_threshold(*candidates.pair_features)
        table = pl.DataFrame(
            {
                "cluster": own_indices.repeat(candidate_count),
                "candidate": candidates.indices.ravel(),
                "distance": 1 - candidates.cosines.ravel(),
                "threshold": thresholds.ravel(),
                "log_odds": self.log_odds.ravel(),
                "is_applied": self.is_applied.ravel(),
            }
        )
        is_padding = pl.col("cluster") == pl.col("candidate")
        return PASS_CANDIDATES.conform_rows(table.filter(~is_padding))

    def describe_thresholds(self) -> dict[str, float]:
        """Return the thresholds for a few cluster sizes, and the estimates behind them."""
        description = {}
        for first_size, second_size in REPORTED_SIZE_PAIRS:
            [threshold] = self.calibration.compute_distance_threshold(
                build_size_features(np.array([first_size])),
                build_size_features(np.array([second_size])),
            )
            description[f"threshold_{first_size}_to_{second_size}_faces"] = float(threshold)
        description["same_person_cosine"] = self.calibration.genuine_cosine
        description["stranger_spread"] = self.calibration.impostor_std
        return description
