"""Finding people in a collection who are given by external embeddings."""

from dataclasses import replace

import numpy as np

from face_assets.clustering.calibration import (
    DEFAULT_GENUINE_COSINE,
    Calibration,
    build_size_features,
    fit_calibration,
)
from face_assets.clustering.clusters import summarize_clusters
from face_assets.clustering.embedding_dataset import EmbeddingDataset
from face_assets.clustering.impostors import ImpostorStatistics
from face_assets.clustering.neighbor_index import NO_ROW, NeighborIndex
from face_assets.utils.arrays import BoolArray, FloatArray, IntArray

TEMPLATE_SIZE = 10  # faces that a template is assumed to average
TEMPLATE_CONCENTRATION = 5000  # the assumed number of other people, as the prior against a match
# The nearest of thousands of queries is close by chance, so a match also needs this fraction of
# the expected genuine cosine. docs/figures/retraining.md gives the resulting error rates.
MIN_EXPECTED_COSINE_FRACTION = 0.75


def match_templates(
    dataset: EmbeddingDataset, templates: FloatArray, impostors: ImpostorStatistics
) -> BoolArray:
    """Return a mask of the faces that show the person of any template.

    Args:
        templates: Each person's mean embedding, shape (person_count, embedding_dim).
    """
    calibration = Calibration(DEFAULT_GENUINE_COSINE, impostors.cosine_std, TEMPLATE_CONCENTRATION)
    [min_cosine] = 1 - calibration.compute_distance_threshold(
        build_size_features(np.array([1])), build_size_features(np.array([TEMPLATE_SIZE]))
    )
    centered_templates = impostors.center_embeddings(templates)
    is_match = np.zeros(len(dataset), bool)
    for rows, block in dataset.apply_transform(impostors.center_embeddings).iterate_blocks():
        is_match[rows] = (block @ centered_templates.T).max(axis=1) > min_cosine
    return is_match


def match_clusters(
    dataset: EmbeddingDataset,
    cluster_indices: IntArray,
    query_embeddings: FloatArray,
    impostors: ImpostorStatistics,
) -> BoolArray:
    """Return a mask of the clusters that show the person of any query.

    Args:
        query_embeddings: Of single faces, shape (query_count, embedding_dim).
    """
    query_count = len(query_embeddings)
    centered_dataset = dataset.apply_transform(impostors.center_embeddings)
    clusters = summarize_clusters(centered_dataset, cluster_indices)
    calibration = fit_calibration(clusters, impostors.cosine_std, is_converged=True)
    # Most queries show people outside the collection, however few singletons it has.
    calibration = replace(calibration, concentration=max(calibration.concentration, query_count))

    index = NeighborIndex(impostors.center_embeddings(query_embeddings), scan_count=query_count)
    cosines, _ = index.find_neighbors(clusters.centroids, 1, np.full(len(clusters), NO_ROW))
    cluster_features = build_size_features(clusters.sizes)
    query_features = build_size_features(np.ones_like(clusters.sizes))
    thresholds = calibration.compute_distance_threshold(cluster_features, query_features)
    expected_cosines = calibration.compute_expected_cosine(cluster_features, query_features)
    min_cosines = np.maximum(1 - thresholds, MIN_EXPECTED_COSINE_FRACTION * expected_cosines)
    return cosines[:, 0] > min_cosines
