"""Stopping a run that would remove much of the dataset, as an unmounted disk would cause.

The listing check stops a scan early, which preserves the stages' outputs. The dataset check runs
before publishing, and covers every cause.
"""

from pathlib import Path

import polars as pl
from polars import col

from face_assets.errors import DamagedFileError, LargeRemovalError
from face_assets.models.constants import CROP_SIZE
from face_assets.schemas import DropReason, hash_face_key, parse_label
from face_assets.storage.damage import report_damaged_output

# A removal is large if it reaches both values of one pair: (face count, fraction of the dataset).
LARGE_REMOVAL_THRESHOLDS = ((10, 0.2), (1000, 0.02), (1, 1.0))
# A duplicate's original stays, and the user requested the other drops.
EXEMPT_DROP_REASONS = [
    DropReason.DUPLICATE.value,
    DropReason.FORGOTTEN.value,
    DropReason.CORRECTED.value,
    DropReason.IN_VERIFICATION_SET.value,
    DropReason.EXCLUDED.value,
]
MISSING_PHOTO_REASON = "missing or changed photo"
MAX_EXAMPLE_COUNT = 3


def check_missing_photo_limit(
    manifest_path: Path,
    file_index: pl.DataFrame,
    listing: pl.DataFrame,
    is_aligned: bool,
    is_removal_allowed: bool,
) -> None:
    """Raise if many kept faces' photos are missing from `listing`, or do not fit `is_aligned`."""
    if is_removal_allowed:
        return
    readable_files = listing.filter(col("problem").is_null())
    added_files = readable_files.join(file_index, "path", "anti")
    removed_files = file_index.join(readable_files, "path", "anti").filter(col("problem").is_null())
    missing_files = _exclude_moved_files(removed_files, added_files)
    # The added files may be the missing ones, converted or edited.
    if len(added_files) >= len(missing_files) and not is_aligned:
        return

    manifest = pl.scan_parquet(manifest_path, glob=False)
    is_missing = col("source").is_in(missing_files["source"].implode())
    copied_faces = manifest.filter(~is_missing).select(face_id="duplicate_of").drop_nulls().unique()
    copied_faces = copied_faces.with_columns(has_remaining_copy=True)
    has_remaining_copy = col("has_remaining_copy").is_not_null()
    has_wrong_size = (col("photo_width") != CROP_SIZE) | (col("photo_height") != CROP_SIZE)
    removal_reason = (
        pl.when(is_missing & ~has_remaining_copy)
        .then(pl.lit(MISSING_PHOTO_REASON))
        .when(has_wrong_size & is_aligned)
        .then(pl.lit(f"{DropReason.WRONG_SIZE} for --aligned"))
    )
    kept_faces = manifest.drop_nulls("identity").join(copied_faces, "face_id", "left")
    _check_removal_size(manifest_path, kept_faces, removal_reason)


def check_removed_face_limit(
    manifest_path: Path, faces: pl.DataFrame, forgotten_hashes: list[str], is_removal_allowed: bool
) -> None:
    """Raise if `faces` lacks or drops many of the faces that the previous manifest keeps.

    Args:
        faces: `CorrectedClusters.faces`.
    """
    if is_removal_allowed:
        return
    is_kept_or_exempt = col("dropped").is_null() | col("dropped").is_in(EXEMPT_DROP_REASONS)
    outcomes = (
        faces.lazy()
        .group_by(key=hash_face_key())
        .agg(is_kept_or_exempt=is_kept_or_exempt.any(), new_reason=col("dropped").first())
    )
    kept_sources = faces["source"].hash().filter(faces["cluster"].is_not_null())
    is_edited = col("new_reason").is_null() & col("source").hash().is_in(kept_sources.implode())
    is_forgotten = col("sha256").is_in(forgotten_hashes)
    is_removed = ~(col("is_kept_or_exempt").fill_null(False) | is_forgotten | is_edited)
    removal_reason = pl.when(is_removed).then(col("new_reason").fill_null(MISSING_PHOTO_REASON))

    kept_faces = pl.scan_parquet(manifest_path, glob=False).drop_nulls("identity")
    kept_faces = kept_faces.with_columns(key=hash_face_key()).join(outcomes, "key", "left")
    _check_removal_size(manifest_path, kept_faces, removal_reason)


def _exclude_moved_files(removed_files: pl.DataFrame, added_files: pl.DataFrame) -> pl.DataFrame:
    """Each added file counts as the new path of one removed file of the same size."""
    rank = pl.int_range(pl.len()).over("size")
    ranked_added_files = added_files.select("size", rank=rank)
    return removed_files.with_columns(rank=rank).join(ranked_added_files, ["size", "rank"], "anti")


def _check_removal_size(manifest_path: Path, rows: pl.LazyFrame, removal_reason: pl.Expr) -> None:
    """`rows` scans the manifest's kept faces. A missing or damaged manifest has none."""
    removed_source = pl.when(removal_reason.is_not_null()).then("source").alias("source")
    rows = rows.select("identity", removed_source, removal_reason=removal_reason)
    try:
        with report_damaged_output(manifest_path):
            kept_faces = rows.collect(engine="streaming")
    except DamagedFileError:
        return
    removed_faces = kept_faces.drop_nulls("removal_reason")
    is_large = any(
        len(removed_faces) >= max(face_count, fraction * len(kept_faces))
        for face_count, fraction in LARGE_REMOVAL_THRESHOLDS
    )
    if not is_large:
        return
    is_identity_removed = col("removal_reason").is_not_null().all().over("identity")
    removed_identity_count = kept_faces.filter(is_identity_removed)["identity"].n_unique()
    directories = removed_faces.select(parse_label().fill_null(".") + "/").to_series()
    raise LargeRemovalError(
        f"This would remove {len(removed_faces):,} of the dataset's {len(kept_faces):,} faces and "
        f"{removed_identity_count:,} whole identities, by reason "
        f"({_summarize_values(removed_faces['removal_reason'])}) and directory "
        f"({_summarize_values(directories)}). "
        "The dataset is unchanged. Check the disks and the options, or confirm with "
        "--allow-removal on `face-assets clean` or `face-assets scan`."
    )


def _summarize_values(values: pl.Series) -> str:
    counts = values.alias("value").value_counts().sort("count", "value", descending=[True, False])
    parts = [f"{value!r} {count:,}" for value, count in counts.head(MAX_EXAMPLE_COUNT).rows()]
    if len(counts) > MAX_EXAMPLE_COUNT:
        parts.append("...")
    return ", ".join(parts)
