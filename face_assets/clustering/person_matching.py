"""Whether groups of faces from different sources show the same person.

A group is compared by its template, the normalized sum of its centered embeddings.
"""

from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import ndtri

from face_assets.clustering.clusters import summarize_clusters
from face_assets.clustering.embedding_dataset import EmbeddingDataset
from face_assets.clustering.impostors import ImpostorStatistics
from face_assets.clustering.neighbor_index import DEFAULT_SCAN_COUNT, NO_ROW, NeighborIndex
from face_assets.utils.arrays import BoolArray, FloatArray, IntArray, compute_row_dot_products

DEFAULT_GENUINE_COSINE = 0.55  # of two faces of one person, if no group has two
GENUINE_PRIOR_PAIR_COUNT = 10  # the weight of that default
PAIR_COSINE_FRACTION = 0.45  # of the expected cosine: about midway to an impostor's
CANDIDATE_COUNT = 4  # the nearest template need not have the lowest threshold

# Searching many templates. benchmarks/several_sources.py measures the resulting error rates.
FALSE_MATCH_RATE = 0.007  # of the queries whose person has no template
TAIL_INFLATION = 1.1  # the ratio of extreme impostor cosines to those of a normal distribution
SEARCH_COSINE_FRACTION = 0.6  # of the expected cosine, which look-alikes seldom reach


class Templates(NamedTuple):
    centroids: FloatArray  # shape (group_count, embedding_dim)
    sizes: IntArray  # face counts
    genuine_cosine: float  # the mean cosine of two faces of one group

    def compute_reliability(self) -> FloatArray:
        """Return the fraction of each template's variance that is signal (Spearman-Brown)."""
        return self.genuine_cosine / (self.genuine_cosine + (1 - self.genuine_cosine) / self.sizes)


class Matches(NamedTuple):
    """Each query's best candidate, which matches if its cosine exceeds its threshold."""

    template_indices: IntArray
    cosines: FloatArray
    thresholds: FloatArray


def build_templates(centered_faces: EmbeddingDataset, group_indices: IntArray) -> Templates:
    """`group_indices` are numbered from 0 without gaps, shape (face_count,)."""
    groups = summarize_clusters(centered_faces, group_indices)
    # |sum|^2 - size is the sum of the cosines of a group's size * (size - 1) ordered pairs.
    cosine_sum = ((groups.sum_norms**2 - groups.sizes) / groups.sizes).sum()
    cosine_sum += DEFAULT_GENUINE_COSINE * GENUINE_PRIOR_PAIR_COUNT
    pair_count = (groups.sizes - 1).sum() + GENUINE_PRIOR_PAIR_COUNT
    return Templates(groups.centroids, groups.sizes, float(cosine_sum / pair_count))


def build_cluster_templates(
    clusters: pl.Series, embeddings: EmbeddingDataset, impostors: ImpostorStatistics
) -> tuple[pl.Series, Templates]:
    """Return the sorted, distinct `clusters` and their templates. A face in no cluster has null."""
    members = embeddings.apply_transform(impostors.center_embeddings).select_faces(
        clusters.is_not_null().to_numpy()
    )
    clusters = clusters.drop_nulls()
    cluster_indices = clusters.rank("dense").cast(pl.Int64) - 1
    return clusters.unique().sort(), build_templates(members, cluster_indices.to_numpy())


def verify_pairs(templates: Templates, first_rows: IntArray, second_rows: IntArray) -> BoolArray:
    """Return which pairs show one person, given even prior odds, as for two equal names."""
    centroids = templates.centroids
    cosines = compute_row_dot_products(centroids[first_rows], centroids[second_rows])
    reliability = templates.compute_reliability()
    expected_cosines = np.sqrt(reliability[first_rows] * reliability[second_rows])
    return cosines > PAIR_COSINE_FRACTION * expected_cosines


def search_templates(
    queries: Templates, gallery: Templates, impostor_std: float, is_exhaustive: bool
) -> Matches:
    """Search `gallery`. The more templates it has, the closer a chance neighbor is.

    Args:
        is_exhaustive: If false, a query scans a bounded part of a large gallery.
    """
    template_count = len(gallery.sizes)
    scan_count = template_count if is_exhaustive else DEFAULT_SCAN_COUNT
    cosines, candidates = NeighborIndex(gallery.centroids, scan_count=scan_count).find_neighbors(
        queries.centroids, CANDIDATE_COUNT, np.full(len(queries.sizes), NO_ROW)
    )
    chance_cosine = -ndtri(FALSE_MATCH_RATE / template_count) * TAIL_INFLATION * impostor_std
    reliability = queries.compute_reliability()[:, None] * gallery.compute_reliability()[candidates]
    thresholds = np.maximum(chance_cosine, SEARCH_COSINE_FRACTION * np.sqrt(reliability))
    best = np.arange(len(cosines)), (cosines - thresholds).argmax(axis=1)
    return Matches(candidates[best], cosines[best], thresholds[best])
