"""Erasing forgotten photos from a published dataset, in place."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq
from polars import col

from face_assets.errors import DamagedFileError, ProjectError
from face_assets.publishing.file_names import (
    FACES_DIRECTORY,
    MANIFEST_FILE,
    MODELS_DIRECTORY,
    NAMES_FILE,
    PICTURES_FILE,
    REPORT_DIRECTORY,
    STAGE_RECORD_FILE,
)
from face_assets.publishing.published_crops import erase_archived_crops
from face_assets.publishing.report.writer import write_report
from face_assets.publishing.run_record import read_run_record
from face_assets.schemas import MANIFEST, NAMES, DropReason
from face_assets.storage.atomic import recover_interrupted_write, remove_path, write_atomically
from face_assets.storage.damage import report_damaged_output
from face_assets.storage.tables import read_table

# What remains in a forgotten photo's row.
RETAINED_COLUMNS = ["source", "source_name", "claimed_name", "sha256", "shard"]
MANIFEST_BATCH_ROWS = 2**15
FORGOTTEN = pl.lit(DropReason.FORGOTTEN.value)


def erase_photos(
    dataset_directory: Path,
    photo_hashes: list[str],
    face_ids: Iterable[str],
    is_name_forgotten: Callable[[str], bool],
    surviving_model_digests: Collection[str],
) -> None:
    """Erase the photos' crops and rows, and a recogniser that may have been trained on them.

    The manifest lists the crops, so it is rewritten last: an interrupted erasure can be repeated.

    Args:
        face_ids: The photos' known faces, which find the crops if the manifest is damaged.
        surviving_model_digests: The SHA-256 of each retrained model that was not erased.
    """
    recover_interrupted_write(dataset_directory)
    if not dataset_directory.exists():
        if dataset_directory.is_symlink():
            raise ProjectError(
                f"{dataset_directory} links to nothing: mount its disk, or delete the link."
            )
        return
    remove_path(dataset_directory / PICTURES_FILE)  # a contact sheet does not record its faces

    is_forgotten = col("sha256").is_in(photo_hashes).fill_null(False)
    erased_face_ids = set(face_ids)
    manifest_path = dataset_directory / MANIFEST_FILE
    forgotten_rows = None
    run_record = None
    with suppress(ProjectError), report_damaged_output(manifest_path):  # or a file is missing
        forgotten_rows = _read_matching_rows(manifest_path, is_forgotten)
        erased_face_ids.update(forgotten_rows["face_id"].drop_nulls())
        run_record = read_run_record(dataset_directory)

    if erased_face_ids:
        remove_path(dataset_directory / STAGE_RECORD_FILE)
    _remove_crops(dataset_directory, erased_face_ids)
    if not run_record or run_record.models["recogniser"] not in surviving_model_digests:
        _remove_directory(dataset_directory / MODELS_DIRECTORY)
    if not run_record:
        _remove_directory(dataset_directory / REPORT_DIRECTORY)
    if forgotten_rows is None or (run_record and not erased_face_ids):
        return

    _mark_forgotten_names(dataset_directory / NAMES_FILE, is_name_forgotten)
    with write_atomically(manifest_path) as temporary_path:
        schema = MANIFEST.create_empty().to_arrow().schema
        with pq.ParquetWriter(temporary_path, schema, compression="zstd") as writer:
            for rows in _read_batches(manifest_path):
                marked_rows = _mark_forgotten_rows(rows, is_forgotten, forgotten_rows)
                writer.write_table(marked_rows.to_arrow())
        if run_record:
            manifest = pl.scan_parquet(temporary_path, glob=False)
            write_report(dataset_directory, manifest, run_record, lambda _faces: ())


def _read_batches(manifest_path: Path) -> Iterator[pl.DataFrame]:
    with pq.ParquetFile(manifest_path, pre_buffer=False) as file:
        for batch in file.iter_batches(MANIFEST_BATCH_ROWS, use_threads=False):
            yield MANIFEST.conform_rows(pl.DataFrame(batch))


def _read_matching_rows(manifest_path: Path, predicate: pl.Expr) -> pl.DataFrame:
    """Decode every column, so that any damage is found before the rewriting begins."""
    batches = (rows.filter(predicate) for rows in _read_batches(manifest_path))
    # Filtered strings would keep their whole batch in memory, unless they are copied.
    return pl.DataFrame([row for rows in batches for row in rows.to_dicts()], MANIFEST.schema)


def _remove_crops(dataset_directory: Path, face_ids: set[str]) -> None:
    for parent, _, file_names in os.walk(dataset_directory, followlinks=True):
        for file_name in file_names:
            if file_name.partition(".")[0] in face_ids:
                os.unlink(os.path.join(parent, file_name))
    erase_archived_crops(dataset_directory, lambda name: Path(name).stem in face_ids)
    for identity_directory in dataset_directory.glob(f"{FACES_DIRECTORY}/*/"):
        with suppress(OSError):  # it is not empty
            identity_directory.rmdir()


def _remove_directory(path: Path) -> None:
    """If `path` is a symbolic link, remove its target too."""
    remove_path(path.resolve())
    remove_path(path)


def _mark_forgotten_rows(
    rows: pl.DataFrame, is_forgotten: pl.Expr, forgotten_rows: pl.DataFrame
) -> pl.DataFrame:
    """Reduce each forgotten photo to one row. Its faces' duplicates are dropped until next run.

    Args:
        forgotten_rows: Those of the whole manifest, of which `rows` is a batch.
    """
    surplus_face_ids = forgotten_rows.filter(~col("source").is_first_distinct())["face_id"]
    is_surplus = col("face_id").is_in(surplus_face_ids.implode()).fill_null(False)
    is_orphan = col("duplicate_of").is_in(forgotten_rows["face_id"].implode()).fill_null(False)
    return (
        rows.filter(~is_surplus)
        .with_columns(pl.when(~is_forgotten).then(pl.exclude(RETAINED_COLUMNS)).name.keep())
        .with_columns(
            dropped=pl.when(is_forgotten | is_orphan).then(FORGOTTEN).otherwise("dropped"),
            duplicate_of=pl.when(~is_orphan).then("duplicate_of"),
        )
    )


def _mark_forgotten_names(names_path: Path, is_name_forgotten: Callable[[str], bool]) -> None:
    try:
        names = read_table(names_path)
    except DamagedFileError:  # also raised for a dataset without labels
        return
    # The file of an earlier release lacks some columns.
    names = NAMES.conform_rows(pl.concat([NAMES.create_empty(), names], how="diagonal_relaxed"))
    all_names = pl.concat([names["name"], names["other_identity"]]).drop_nulls().unique()
    forgotten_names = pl.Series(list(filter(is_name_forgotten, all_names)), dtype=pl.String)
    is_forgotten = col("name").is_in(forgotten_names.implode())
    is_other_kept = ~col("other_identity").is_in(forgotten_names.implode())
    names = names.with_columns(
        other_identity=pl.when(is_other_kept).then("other_identity"),
        other_fraction=pl.when(is_other_kept).then("other_fraction"),
        identity=pl.when(~is_forgotten).then("identity"),
        status=pl.when(is_forgotten).then(FORGOTTEN).otherwise("status"),
    )
    with write_atomically(names_path) as temporary_path:
        names.write_parquet(temporary_path)
