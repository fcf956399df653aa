import polars as pl
import pytest

from face_assets.clustering.metrics import compute_clustering_metrics


def test_metrics_equal_manually_computed_values():
    metrics = compute_clustering_metrics(pl.Series([7, 7, 7, None, None]), pl.Series(list("aabbb")))
    assert metrics["bcubed_precision"] == pytest.approx((2 / 3 + 2 / 3 + 1 / 3 + 2) / 5)
    assert metrics["bcubed_recall"] == pytest.approx((2 + 3 * 1 / 3) / 5)
    assert metrics["pairwise_f"] == pytest.approx(2 * 1 / (3 + 4))
