"""The index of a project's input files, which assigns each file to a permanent shard."""

import json
from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq

from face_assets.errors import InputError
from face_assets.schemas import FILE_INDEX, parse_label
from face_assets.sources.base import Source
from face_assets.sources.system_files import SKIPPED_PROBLEM
from face_assets.storage.atomic import write_atomically
from face_assets.storage.damage import report_damaged_registry
from face_assets.storage.tables import write_table

SHARD_KEY_PREFIX = "shard_"
SHARD_COUNT_METADATA_KEY = "shards"
SOURCE_PREFIXES_METADATA_KEY = "source_prefixes"
TARGET_SHARD_COUNT = 1024
MAX_AUTOMATIC_SHARD_SIZE = 32_768  # files. 100 million then take 3,052 shards
ADDED_COLUMN_DEFAULTS = {"changed": 0, "label": None}  # an index of an earlier release lacks them
DELETION_LOSS = "the next run assigns the photos to new shards"


class FileIndex:
    """A `schemas.FILE_INDEX` on disk. An instance caches what it has read or written."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._files: pl.DataFrame | None = None

    @property
    def files(self) -> pl.DataFrame:
        """Every file of the last scan, sorted by shard and path."""
        if self._files is None:
            self._files = self.read_files()
        return self._files

    @cached_property
    def shards(self) -> list[str]:
        """The keys of all shards, including empty ones: a Dagster partition is never deleted."""
        if not self.path.exists():
            return []
        with report_damaged_registry(self.path, DELETION_LOSS):
            metadata = pq.read_metadata(self.path).metadata
            shard_count = int(metadata[SHARD_COUNT_METADATA_KEY.encode()])
        return [format_shard_key(index) for index in range(shard_count)]

    def read_source_prefixes(self) -> list[str]:
        """Return the source names that start each `source`: none if there was only one source."""
        if not self.path.exists():
            return []
        with report_damaged_registry(self.path, DELETION_LOSS):
            metadata = pq.read_metadata(self.path).metadata
            return json.loads(metadata.get(SOURCE_PREFIXES_METADATA_KEY.encode(), "[]"))

    def get_previous_listing(self, source_prefixes: list[str]) -> pl.DataFrame | None:
        """Return the files, unless they are named for another list of sources."""
        return self.files if self.read_source_prefixes() == source_prefixes else None

    def get_shard_files(self, shard: str) -> pl.DataFrame:
        if shard not in self.shards:
            raise InputError(f"{self.path} has no shard {shard}: only a scan creates shards.")
        shard_index = parse_shard_key(shard)
        if self._files is None:  # a worker process loads only its own shard
            return self.read_files(pl.col("shard") == shard_index)
        start, end = self._files["shard"].search_sorted(pl.Series([shard_index, shard_index + 1]))
        return self._files[start:end]

    def register_listing(
        self, listing: pl.DataFrame, shard_size: int, source_prefixes: Sequence[str] = ()
    ) -> None:
        """Replace the indexed files with those of `listing`, which must not be empty."""
        files = assign_shards(listing, self.files, len(self.shards), shard_size)
        self.write_files(files, source_prefixes)

    def write_files(self, files: pl.DataFrame, source_prefixes: Sequence[str] = ()) -> None:
        """Replace the index with `files`, which must be sorted by shard and not be empty."""
        shard_count = max(len(self.shards), files["shard"][-1] + 1)
        metadata = {
            SHARD_COUNT_METADATA_KEY: str(shard_count),
            SOURCE_PREFIXES_METADATA_KEY: json.dumps(source_prefixes),
        }
        with write_atomically(self.path) as partial_path:
            write_table(partial_path, FILE_INDEX, files, metadata=metadata)
        self._files = FILE_INDEX.conform_rows(files)
        del self.shards

    def read_files(self, predicate: pl.Expr | bool = True) -> pl.DataFrame:
        if not self.path.exists():
            return FILE_INDEX.create_empty()
        with report_damaged_registry(self.path, DELETION_LOSS):
            files = pl.scan_parquet(self.path, glob=False).filter(predicate).collect()
            missing_columns = ADDED_COLUMN_DEFAULTS.keys() - files.columns
            defaults = {name: ADDED_COLUMN_DEFAULTS[name] for name in missing_columns}
            return FILE_INDEX.conform_rows(files.with_columns(**defaults))


def format_shard_key(index: int) -> str:
    return f"{SHARD_KEY_PREFIX}{index:05}"


def parse_shard_key(key: str) -> int:
    return int(key.removeprefix(SHARD_KEY_PREFIX))


def choose_shard_size(file_count: int, min_size: int) -> int:
    """Double `min_size` for a large collection: each shard costs Dagster events and directories."""
    shard_size = min_size
    while shard_size < MAX_AUTOMATIC_SHARD_SIZE and file_count > shard_size * TARGET_SHARD_COUNT:
        shard_size *= 2
    return shard_size


def list_labels(listing: pl.DataFrame) -> pl.Series:
    """Return the sorted, distinct labels of the files that are not skipped."""
    included_files = listing.filter(pl.col("problem").ne_missing(SKIPPED_PROBLEM))
    labels = included_files.select(parse_label()).to_series()
    return labels.drop_nulls().unique().sort()


def assign_shards(
    listing: pl.DataFrame, indexed_files: pl.DataFrame, shard_count: int, shard_size: int
) -> pl.DataFrame:
    """Return `listing` with the column `shard`, sorted by shard and path.

    An indexed file keeps its shard, even if it was moved. New files fill new shards, whose indices
    start at `shard_count`.
    """
    files = listing.join(indexed_files["path", "shard"], "path", "left", maintain_order="left")
    missing_files = indexed_files.join(listing, "path", "anti")
    if len(missing_files):
        files = _assign_moved_files(files, missing_files)
    new_file_index = pl.col("shard").is_null().cum_sum().cast(pl.Int64) - 1
    new_shard = shard_count + new_file_index // shard_size
    return files.with_columns(pl.col("shard").fill_null(new_shard)).sort("shard", "path")


def _assign_moved_files(files: pl.DataFrame, missing_files: pl.DataFrame) -> pl.DataFrame:
    """Pair files without a shard with missing files, one to one, and give them those shards.

    A false match does not affect results, because the stages identify a photo by its hash.
    """
    file_name = pl.col("source").str.extract(r"([^/]*)$")
    fingerprints = (pl.struct("size", "modified"), pl.struct("size", file_name), pl.struct("size"))
    for fingerprint in fingerprints:  # the most specific one first
        join_keys = {"fingerprint": fingerprint, "rank": pl.int_range(pl.len()).over(fingerprint)}
        destinations = files.filter(pl.col("shard").is_null()).select("path", **join_keys)
        origins = missing_files.sort("path").select("shard", previous_path="path", **join_keys)
        moves = destinations.join(origins, list(join_keys))
        files = files.update(moves["path", "shard"], on="path")
        missing_files = missing_files.join(moves.select(path="previous_path"), "path", "anti")
    return files


def exclude_unsettled_files(
    listing: pl.DataFrame, indexed_files: pl.DataFrame, source: Source, since: float
) -> pl.DataFrame:
    """Return `listing` without the additions and changes made after the Unix time `since`.

    Such a file may still be incomplete. If it is in `indexed_files`, it keeps its indexed row.
    """

    def is_recently_changed(path: bytes) -> bool:
        try:
            return source.get_change_time(path) > since  # a copy can set mtime, but not ctime
        except OSError:
            return False

    # A moved file has a recent ctime too, but it is complete.
    written_paths = listing.join(indexed_files, ["size", "modified"], "anti")["path"]
    # A container that is being replaced lacks some members.
    missing_paths = indexed_files.join(listing, "path", "anti")["path"]
    paths = filter(is_recently_changed, chain(written_paths, missing_paths))
    unsettled_paths = pl.Series(list(paths), dtype=pl.Binary)
    is_unsettled = pl.col("path").is_in(unsettled_paths.implode())
    previous_rows = indexed_files.filter(is_unsettled).drop("shard")
    return pl.concat([listing.filter(~is_unsettled), previous_rows]).sort("path")
