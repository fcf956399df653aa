"""Naming an identity that spans several sources."""

from dataclasses import replace

import polars as pl
from polars import col

from face_assets.label_cleaning.label_status import LabelStatus
from face_assets.label_cleaning.result import CleaningResult


def name_after_earliest_source(
    result: CleaningResult, faces: pl.DataFrame, file_labels: pl.DataFrame
) -> CleaningResult:
    """Name each identity after its label in the earliest source, so adding a source renames none.

    Of several labels there, the one with most of the identity's faces wins.

    Args:
        faces: `face_id` and `source`.
        file_labels: `source`, `claimed_name` and `source_index`.
    """
    labels = result.label_assignments
    if labels is None or file_labels["source_index"].n_unique() < 2:
        return result
    face_clusters = result.assignments.select("cluster", original_id="face_id")
    members = (
        result.assignments.select("face_id", original_id=pl.coalesce("duplicate_of", "face_id"))
        .join(face_clusters, "original_id")
        .join(faces["face_id", "source"], "face_id")
        .join(file_labels.rename({"claimed_name": "name"}), "source")
        .join(labels.drop_nulls("identity"), ["cluster", "name"], "semi")
    )
    preferred_names = (
        members.group_by("cluster", "name", "source_index")
        .agg(face_count=col("original_id").n_unique())
        .sort("source_index", "face_count", "name", descending=[False, True, False])
        .unique("cluster", keep="first")
        .select("cluster", identity="name")
    )
    status = (
        pl.when(col("identity").is_null())
        .then("status")
        .when(col("identity") == col("name"))
        .then(pl.lit(LabelStatus.KEPT.value))
        .otherwise(pl.lit(LabelStatus.MERGED.value))
    )
    labels = labels.update(preferred_names, "cluster").with_columns(status=status)
    return replace(result, label_assignments=labels)
