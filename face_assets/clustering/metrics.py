"""Agreement between a clustering and the true labels."""

import numpy as np
import polars as pl

from face_assets.utils.arrays import IntArray


def compute_clustering_metrics(identities: pl.Series, true_labels: pl.Series) -> dict[str, float]:
    """Return BCubed precision, recall and F (Bagga and Baldwin, 1998), and pairwise F.

    A face with a null identity counts as a singleton.
    """
    labels = _number_groups(true_labels)
    clusters = _number_groups(identities)
    is_dropped = identities.is_null().to_numpy()
    clusters[is_dropped] = len(clusters) + 1 + np.arange(is_dropped.sum())
    key_stride = len(labels) + 1
    keys, overlap_sizes = np.unique(clusters * key_stride + labels, return_counts=True)
    cluster_sizes = np.bincount(clusters)[keys // key_stride]
    label_sizes = np.bincount(labels)[keys % key_stride]

    precision = np.average(overlap_sizes / cluster_sizes, weights=overlap_sizes)
    recall = np.average(overlap_sizes / label_sizes, weights=overlap_sizes)
    correct_pair_count = overlap_sizes @ (overlap_sizes - 1)
    total_pair_count = overlap_sizes @ (cluster_sizes + label_sizes - 2)  # predicted plus true
    return {
        "bcubed_f": float(2 * precision * recall / (precision + recall)),
        "bcubed_precision": float(precision),
        "bcubed_recall": float(recall),
        "pairwise_f": float(2 * correct_pair_count / total_pair_count) if total_pair_count else 1.0,
    }


def _number_groups(values: pl.Series) -> IntArray:
    """Return 0 for null, and a number up to `len(values)` for each other distinct value."""
    if values.dtype == pl.Null:
        return np.zeros(len(values), int)
    return values.rank("dense").fill_null(0).to_numpy().astype(int)
