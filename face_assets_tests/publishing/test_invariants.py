from dataclasses import replace

import polars as pl
import pytest

from face_assets.publishing.invariants import list_failed_invariants, read_published_dataset
from face_assets_tests.publishing.datasets import publish_dataset


@pytest.mark.parametrize(
    ("invariant_name", "column", "invalid_value"),
    [
        ("every_file_is_in_the_manifest", "source", pl.lit("other.jpg")),
        ("every_row_is_kept_or_has_a_reason", "dropped", pl.lit("unknown_reason")),
        ("face_ids_are_unique", "face_id", pl.col("face_id").drop_nulls().last()),
        ("duplicates_point_at_originals", "duplicate_of", pl.col("face_id")),
        ("every_kept_face_has_its_crop", "crop", pl.lit("faces/x/y.jpg")),
    ],
)
def test_each_invariant_detects_its_violation(tmp_path, invariant_name, column, invalid_value):
    manifest = publish_dataset(tmp_path, Ann=2, Bob=1)
    dataset = read_published_dataset(tmp_path, manifest["source"])
    assert list_failed_invariants(dataset) == []

    is_first_row = pl.int_range(pl.len()) == 0
    damaged_column = pl.when(is_first_row).then(invalid_value).otherwise(column).alias(column)
    damaged_dataset = replace(dataset, manifest=dataset.manifest.with_columns(damaged_column))
    assert list_failed_invariants(damaged_dataset) == [invariant_name]


def test_a_cleaned_collection_satisfies_every_invariant(orl_project):
    sources = pl.read_parquet(orl_project / "dataset/manifest.parquet")["source"]
    assert list_failed_invariants(read_published_dataset(orl_project / "dataset", sources)) == []
