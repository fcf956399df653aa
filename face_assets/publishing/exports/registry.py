"""The export registry: each export's destination, faces and splits."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
from polars import col

from face_assets.schemas import EXPORT_REGISTRY, build_face_key
from face_assets.storage.atomic import PRIVATE_MODE, recover_interrupted_write, write_atomically
from face_assets.storage.damage import report_damaged_registry
from face_assets.utils.locations import Location

NEW_SPLIT_SUFFIX = "-new-split"
UNFINISHED_MARKER_FILE = "unfinished"  # contains the destination of the export in progress


def record_export(
    registry_directory: Path,
    faces: pl.LazyFrame,
    destination: Location,
    validation_fraction: float,
    is_new_split: bool,
) -> Path:
    """Record the `key` and `split` of `faces`. A null split does not constrain later exports."""
    destination_text = os.fsencode(destination).decode(errors="backslashreplace")
    rows = faces.with_columns(to=pl.lit(destination_text), share=pl.lit(validation_fraction))
    suffix = NEW_SPLIT_SUFFIX if is_new_split else ""
    path = registry_directory / f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}{suffix}.parquet"
    with write_atomically(path) as temporary_path:
        rows.select(list(EXPORT_REGISTRY.columns)).cast(EXPORT_REGISTRY.schema).sink_parquet(
            temporary_path
        )
    return path


def record_partial_export(registry_directory: Path, faces: pl.LazyFrame, destination: str) -> Path:
    """Record `faces` without a split before they are uploaded. Return the entry's path."""
    rows = faces.select(key=build_face_key(), split=None)
    return record_export(registry_directory, rows, destination, 0.0, is_new_split=False)


def read_export_registry(
    registry_directory: Path, predicate: pl.Expr | bool = True
) -> pl.DataFrame:
    """Return the rows of every export that satisfy `predicate`, oldest first."""
    return _read_entries(_list_entries(registry_directory), lambda rows: rows.filter(predicate))


def read_current_split(registry_directory: Path) -> pl.DataFrame:
    """Return the rows that have a split, from the last --new-split export on.

    The rows are oldest first, and compact: `key` is the value of `hash_face_key`.
    """
    paths = _list_entries(registry_directory)
    starts = [index for index, path in enumerate(paths) if path.stem.endswith(NEW_SPLIT_SUFFIX)]
    columns = (col("key").hash(), col("split", "to").cast(pl.Categorical))
    return _read_entries(
        paths[max(starts, default=0) :], lambda rows: rows.drop_nulls("split").with_columns(columns)
    )


@contextmanager
def create_export_directory(registry_directory: Path, destination: Path) -> Iterator[Path]:
    """Yield a private directory that becomes `destination` at the end of the block.

    If the process is killed, a marker lets `remove_unfinished_export` find the directory.
    """
    remove_unfinished_export(registry_directory)
    marker_path = registry_directory / UNFINISHED_MARKER_FILE
    with write_atomically(marker_path) as temporary_path:
        temporary_path.write_bytes(os.fsencode(destination))
    with write_atomically(destination) as temporary_directory:
        temporary_directory.mkdir(PRIVATE_MODE)
        yield temporary_directory
    marker_path.unlink()


def remove_unfinished_export(registry_directory: Path) -> None:
    marker_path = registry_directory / UNFINISHED_MARKER_FILE
    if not marker_path.exists():
        return
    if destination := os.fsdecode(marker_path.read_bytes()):
        recover_interrupted_write(Path(destination))
    marker_path.unlink()


def _list_entries(registry_directory: Path) -> list[Path]:
    return sorted(registry_directory.glob("[!.]*.parquet"))


def _read_entries(
    paths: Sequence[Path], select_rows: Callable[[pl.LazyFrame], pl.LazyFrame]
) -> pl.DataFrame:
    tables = [select_rows(EXPORT_REGISTRY.create_empty().lazy()).collect()]
    for path in paths:
        with report_damaged_registry(path, "the project no longer knows that export's faces"):
            rows = pl.scan_parquet(path, glob=False).select(list(EXPORT_REGISTRY.columns))
            tables.append(select_rows(rows).collect(engine="streaming"))
    return pl.concat(tables)
