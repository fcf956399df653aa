"""Assigning a published identity to each corrected cluster, and to each label."""

import hashlib
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import polars as pl
from polars import col

from face_assets.errors import InputError
from face_assets.publishing.corrections.corrector import CorrectedClusters
from face_assets.publishing.identity_registry import register_identities
from face_assets.schemas import NAMES, DropReason

MAX_FILE_NAME_BYTES = 255
SHORTENED_PREFIX_BYTES = 180
SHORTENED_HASH_DIGITS = 12


@dataclass(frozen=True)
class IdentityAssignment:
    faces: pl.DataFrame  # every detected face, with its `identity` or its reason in `dropped`
    identities: pl.DataFrame  # the `identity` of each `cluster`
    merged_into: dict[int, int]  # the successor of each cluster that a correction removed


def join_face_tables(
    shard: str, faces: pl.DataFrame, quality: pl.DataFrame, assignments: pl.DataFrame
) -> pl.DataFrame:
    """Return each face's `source`, `sha256`, `shard` and the columns of `ASSIGNMENTS`.

    A face that failed a quality check has no assignment, and takes its reason from `quality`.
    """
    quality_reasons = quality.select("face_id", quality_reason="dropped")
    return (
        faces.select("face_id", "source", "sha256")
        .join(assignments, "face_id", "left", maintain_order="left")
        .join(quality_reasons, "face_id", "left", maintain_order="left")
        .with_columns(dropped=pl.coalesce("dropped", "quality_reason"), shard=pl.lit(shard))
        .drop("quality_reason")
    )


def assign_identities(
    corrected: CorrectedClusters, label_assignments: pl.DataFrame | None, registry_path: Path
) -> IdentityAssignment:
    """Name each cluster by a correction, else by its label, else from the identity registry.

    Args:
        label_assignments: `LABEL_ASSIGNMENTS` rows, or None for a collection without labels.
    """
    faces = corrected.faces
    if label_assignments is None:
        default_identities = register_identities(faces.drop_nulls("cluster"), registry_path)
    else:
        default_identities = label_assignments["cluster", "identity"].drop_nulls().unique()
    names = dict(default_identities.rows())
    names |= _name_split_clusters(names, corrected.split_from)
    names |= corrected.given_names

    rows = [(cluster, _shorten_name(name)) for cluster, name in names.items()]
    identities = pl.DataFrame(rows, {"cluster": pl.Int64, "identity": pl.String}, orient="row")
    identities = identities.join(faces, "cluster", "semi")
    _check_unique_names(identities["identity"], corrected)
    faces = faces.join(identities, "cluster", "left", maintain_order="left")
    return IdentityAssignment(faces, identities, corrected.merged_into)


def build_names_table(
    label_assignments: pl.DataFrame, face_assignments: pl.DataFrame, assignment: IdentityAssignment
) -> pl.DataFrame:
    """Return the `NAMES` rows: each label's identity and status after the corrections.

    Args:
        face_assignments: The `ASSIGNMENTS` rows of all shards, before the corrections.
    """
    final_identities = assignment.identities.select(
        final_cluster="cluster", final_identity="identity"
    )
    labels = label_assignments.with_columns(
        final_cluster=col("cluster").replace(assignment.merged_into)
    ).join(final_identities, "final_cluster", "left", maintain_order="left")
    had_faces = col("cluster").is_in(face_assignments["cluster"].unique().implode())
    is_unpublished = col("final_identity").is_null()
    status = (
        pl.when(col("identity").is_null())
        .then("status")
        .when(is_unpublished & had_faces)
        .then(pl.lit(DropReason.CORRECTED.value))
        .when(is_unpublished)
        .then(pl.lit(DropReason.NO_DOMINANT_PERSON.value))
        .when(col("final_cluster") != col("cluster"))
        .then(pl.lit("merged"))
        .otherwise("status")
    )
    other_cluster = col("other_cluster").replace(assignment.merged_into)
    other_identity = other_cluster.replace_strict(
        *final_identities, default=None, return_dtype=pl.String
    )
    has_other = other_identity.is_not_null() & (other_cluster != col("final_cluster"))
    labels = labels.with_columns(
        identity="final_identity",
        status=status,
        other_identity=pl.when(has_other).then(other_identity),
        other_fraction=pl.when(has_other).then("other_fraction"),
    )
    return NAMES.conform_rows(labels)


def _name_split_clusters(names: dict[int, str], split_from: dict[int, int]) -> dict[int, str]:
    """Name each unnamed cluster that a correction split off after its original: Ann_2, Ann_3."""
    used_names = set(names.values())
    new_names = {}
    for cluster, original in split_from.items():
        if cluster not in names:
            base_name = names.get(original, "unnamed")  # a cluster of restored faces has no origin
            candidates = (f"{base_name}_{number}" for number in count(2))
            new_names[cluster] = next(name for name in candidates if name not in used_names)
            used_names.add(new_names[cluster])
    return new_names


def _shorten_name(name: str) -> str:
    """A label can exceed the limit on a directory name once its non-UTF-8 bytes are escaped."""
    encoded_name = name.encode()
    if len(encoded_name) <= MAX_FILE_NAME_BYTES:
        return name
    prefix = encoded_name[:SHORTENED_PREFIX_BYTES].decode(errors="ignore")
    digest = hashlib.sha256(encoded_name).hexdigest()
    return f"{prefix}_{digest[:SHORTENED_HASH_DIGITS]}"


def _check_unique_names(names: pl.Series, corrected: CorrectedClusters) -> None:
    repeated_names = names.filter(names.is_duplicated())
    if repeated_names.is_empty():
        return
    name = repeated_names[0]
    cause = next(correction for correction in corrected.corrections if correction.target == name)
    raise InputError(
        f"{cause.location}: another identity is called {name!r}. Merge the two instead."
    )
