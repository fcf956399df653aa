"""Splitting identities into training and validation, so that no person is ever in both."""

import hashlib
from dataclasses import dataclass

import polars as pl
from polars import col

from face_assets.errors import InputError
from face_assets.publishing.exports.formats import ExportFormat
from face_assets.publishing.exports.selection import TRAIN_SPLIT, VALIDATION_SPLIT
from face_assets.schemas import hash_face_key

DEFAULT_VERIFICATION_FRACTION = 0.1
MIN_VERIFICATION_IDENTITY_COUNT = 2  # an impostor pair needs two identities


@dataclass(frozen=True)
class SplitResult:
    identities: pl.DataFrame  # those to export, with a column `split`
    validation_fraction: float
    withheld_identity_count: int  # previous exports exclude these from this one


def map_face_keys_to_identities(registered_faces: pl.LazyFrame) -> pl.LazyFrame:
    """Return the `identity` and hashed `key` of `FACE_REGISTRY` rows.

    A duplicate has its original's identity.
    """
    kept_faces = registered_faces.drop_nulls("identity")
    originals = kept_faces.select("identity", original=col("face_id").hash())
    duplicates = registered_faces.filter(col("identity").is_null()).drop_nulls("duplicate_of")
    duplicates = duplicates.select(key=hash_face_key(), original=col("duplicate_of").hash())
    return pl.concat(
        [
            kept_faces.select("identity", key=hash_face_key()),
            originals.join(duplicates, "original").select("identity", "key"),
        ]
    )


def split_identities(
    identities: pl.DataFrame,
    identity_faces: pl.LazyFrame,
    previous_exports: pl.DataFrame,
    export_format: ExportFormat,
    requested_fraction: float | None,
) -> SplitResult:
    """Hold out the identities held out before, then never-exported ones up to the fraction.

    An identity that has faces from both splits of previous exports is in neither.

    Args:
        identity_faces: The result of `map_face_keys_to_identities`, for all faces, exported or not.
        previous_exports: The result of `registry.read_current_split`.
    """
    previous_fraction = float(previous_exports.filter(col("share") > 0)["share"].tail(1).sum())
    fraction = _choose_fraction(export_format, requested_fraction, previous_fraction)
    identities = _add_split_history(identities, identity_faces, previous_exports)

    min_count = MIN_VERIFICATION_IDENTITY_COUNT if export_format.is_verification_set else 1
    expected_count = max(round(fraction * len(identities)), min_count) if fraction else 0
    held_out = _choose_held_out_identities(identities, expected_count)
    if requested_fraction or export_format.is_verification_set:
        is_increase = (requested_fraction or 0) > previous_fraction
        required_count = expected_count if is_increase else min_count
        if len(held_out) < required_count and identities["was_trained"].any():
            raise InputError(_describe_shortfall(identities, held_out, expected_count, fraction))

    identities = _assign_splits(identities, held_out)
    withheld_count = identities["split"].null_count()
    if export_format.is_verification_set:
        return SplitResult(identities.filter(split=VALIDATION_SPLIT), fraction, withheld_count)
    if identities.filter(split=TRAIN_SPLIT).is_empty():
        raise InputError(
            "No identity is left to train on: lower --validation, or pass --new-split."
        )
    return SplitResult(identities.drop_nulls("split"), fraction, withheld_count)


def _choose_fraction(
    export_format: ExportFormat, requested_fraction: float | None, previous_fraction: float
) -> float:
    if export_format.is_verification_set and requested_fraction == 0:
        raise InputError("--validation 0 leaves no identity for the pairs: raise it, or omit it.")
    if requested_fraction is not None:
        return float(requested_fraction)
    if export_format.inherits_validation_fraction and previous_fraction:
        return previous_fraction
    return DEFAULT_VERIFICATION_FRACTION if export_format.is_verification_set else 0.0


def _add_split_history(
    identities: pl.DataFrame, identity_faces: pl.LazyFrame, previous_exports: pl.DataFrame
) -> pl.DataFrame:
    """Add `was_trained`, `was_held_out`, and `trained_in`, which is a destination."""
    is_train = col("split") == TRAIN_SPLIT
    last_splits = previous_exports.lazy().select("key", "to", is_train=is_train)
    history = (
        identity_faces.join(last_splits.unique("key", keep="last"), "key")
        .group_by("identity")
        .agg(
            was_trained=col("is_train").any(),
            was_held_out=(~col("is_train")).any(),
            trained_in=pl.when("is_train").then(col("to").cast(pl.String)).max(),
        )
    )
    identities = identities.join(history.collect(engine="streaming"), "identity", "left")
    return identities.with_columns(col("was_trained", "was_held_out").fill_null(False))


def _choose_held_out_identities(identities: pl.DataFrame, expected_count: int) -> pl.Series:
    """The order of the names' hashes is random, and the same in every export."""
    if not expected_count:
        return identities["identity"].clear()
    eligible = identities.filter(~col("was_trained"))
    name_hashes = [hashlib.sha256(name.encode()).digest() for name in eligible["identity"]]
    eligible = eligible.with_columns(name_hash=pl.Series(name_hashes, dtype=pl.Binary))
    held_out_count = max(expected_count, int(eligible["was_held_out"].sum()))
    return eligible.sort(~col("was_held_out"), "name_hash")["identity"].head(held_out_count)


def _assign_splits(identities: pl.DataFrame, held_out: pl.Series) -> pl.DataFrame:
    split = (
        pl.when(col("identity").is_in(held_out.implode()))
        .then(pl.lit(VALIDATION_SPLIT))
        .when(~col("was_held_out"))
        .then(pl.lit(TRAIN_SPLIT))
    )
    return identities.with_columns(split=split).drop("was_trained", "was_held_out", "trained_in")


def _describe_shortfall(
    identities: pl.DataFrame, held_out: pl.Series, expected_count: int, fraction: float
) -> str:
    available = f"only {len(held_out):,} identities" if len(held_out) else "nobody"
    return (
        f"The training export {identities['trained_in'].max()!s} held {available} out, and this "
        f"one needs {expected_count:,}. To discard the previous exports' split, export the "
        f"training set again with --validation {fraction:g} --new-split."
    )
