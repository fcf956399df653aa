"""The outcome of cleaning for each label."""

from enum import StrEnum

import numpy as np
import polars as pl

from face_assets.label_cleaning.dominant_clusters import MIN_PHOTO_FRACTION
from face_assets.label_cleaning.label_merging import Identities
from face_assets.label_cleaning.noisy_labels import NO_IDENTITY, NoisyLabels
from face_assets.schemas import LABEL_ASSIGNMENTS, DropReason


class LabelStatus(StrEnum):
    """The values of `status` in LABEL_ASSIGNMENTS."""

    KEPT = "kept"
    MERGED = "merged"
    NO_USABLE_FACE = "no_usable_face"
    NO_DOMINANT_PERSON = DropReason.NO_DOMINANT_PERSON.value
    IN_VERIFICATION_SET = DropReason.IN_VERIFICATION_SET.value
    FORGOTTEN = DropReason.FORGOTTEN.value


def build_label_assignments(
    noisy_labels: NoisyLabels, identities: Identities | None, assignments: pl.DataFrame
) -> pl.DataFrame:
    """Return a LABEL_ASSIGNMENTS table. `cluster` is the identity index, or NO_IDENTITY.

    Args:
        assignments: The ASSIGNMENTS of the faces, after cleaning.
    """
    labels = noisy_labels.labels
    identity_by_label = np.full(len(labels), NO_IDENTITY)
    canonical_labels = labels.clear()
    if identities is not None:
        identity_by_label = identities.identity_by_label
        canonical_labels = labels.gather(identities.canonical_label_indices)

    has_faces = np.isin(np.arange(len(labels)), noisy_labels.faces["label_index"].to_numpy())
    label_rows = pl.DataFrame(
        {
            "name": labels,
            "cluster": identity_by_label,
            "is_forgotten": noisy_labels.is_forgotten,
            "has_faces": has_faces,
        }
    )
    identity_rows = pl.DataFrame(
        {"cluster": np.arange(len(canonical_labels)), "identity": canonical_labels}
    )
    status = (
        pl.when("is_forgotten")
        .then(pl.lit(LabelStatus.FORGOTTEN.value))
        .when(pl.col("identity") == pl.col("name"))
        .then(pl.lit(LabelStatus.KEPT.value))
        .when(pl.col("identity").is_not_null())
        .then(pl.lit(LabelStatus.MERGED.value))
        .when("has_faces")
        .then(pl.lit(LabelStatus.NO_DOMINANT_PERSON.value))
        .otherwise(pl.lit(LabelStatus.NO_USABLE_FACE.value))
    )
    rows = label_rows.join(identity_rows, on="cluster", how="left", maintain_order="left")
    rows = rows.with_columns(label_index=pl.int_range(pl.len()), status=status)
    other_identities = _find_other_identities(noisy_labels, assignments, rows)
    rows = rows.join(other_identities, on="label_index", how="left", maintain_order="left")
    return LABEL_ASSIGNMENTS.conform_rows(rows)


def _find_other_identities(
    noisy_labels: NoisyLabels, assignments: pl.DataFrame, label_rows: pl.DataFrame
) -> pl.DataFrame:
    """Return each label's most frequent other identity, if it is in enough photos to dominate."""
    face_clusters = (
        assignments.join(noisy_labels.faces["face_id", "face_index"], on="face_id")
        .drop_nulls("cluster")
        .select("face_index", other_cluster="cluster")
    )
    return (
        noisy_labels.faces.with_columns(photo_count=pl.col("source").n_unique().over("label_index"))
        .join(face_clusters, on="face_index")
        .join(label_rows["label_index", "cluster"], on="label_index")
        .filter(pl.col("other_cluster") != pl.col("cluster"))
        .group_by("label_index", "other_cluster", "photo_count")
        .agg(other_count=pl.col("source").n_unique())
        .with_columns(other_fraction=pl.col("other_count") / pl.col("photo_count"))
        .filter(pl.col("other_count") > 1, pl.col("other_fraction") >= MIN_PHOTO_FRACTION)
        .sort("other_count", "other_cluster", descending=True)
        .unique("label_index", keep="first")
    )
