"""The invariants of a published dataset. Each function returns the values that violate one."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import polars as pl
from polars import col

from face_assets.publishing.file_inventory import list_files, subtract_values
from face_assets.publishing.file_names import MANIFEST_FILE
from face_assets.publishing.published_crops import parse_crop_file
from face_assets.schemas import DropReason
from face_assets.storage.tables import read_table


@dataclass(frozen=True)
class PublishedDataset:
    directory: Path
    manifest: pl.DataFrame
    sources: pl.Series  # of every file in the collection, at the last scan


@dataclass(frozen=True)
class Invariant:
    name: str  # of its asset check
    description: str
    find_violations: Callable[[PublishedDataset], pl.Series]


def read_published_dataset(dataset_directory: Path, sources: pl.Series) -> PublishedDataset:
    columns = ["source", "face_id", "identity", "dropped", "duplicate_of", "crop"]
    manifest = read_table(dataset_directory / MANIFEST_FILE, columns)
    return PublishedDataset(dataset_directory, manifest, sources)


def list_failed_invariants(dataset: PublishedDataset) -> list[str]:
    return [invariant.name for invariant in INVARIANTS if len(invariant.find_violations(dataset))]


def find_unmatched_sources(dataset: PublishedDataset) -> pl.Series:
    missing_sources = subtract_values(dataset.sources, dataset.manifest["source"])
    unexpected_sources = subtract_values(dataset.manifest["source"], dataset.sources)
    return pl.concat([missing_sources, unexpected_sources])


def find_invalid_outcomes(dataset: PublishedDataset) -> pl.Series:
    has_one_outcome = col("identity").is_null() != col("dropped").is_null()
    has_known_reason = col("dropped").is_in([reason.value for reason in DropReason])
    return dataset.manifest.filter(~has_one_outcome | ~has_known_reason)["source"]


def find_repeated_face_ids(dataset: PublishedDataset) -> pl.Series:
    face_ids = dataset.manifest["face_id"].drop_nulls()
    return face_ids.filter(face_ids.is_duplicated())


def find_invalid_duplicates(dataset: PublishedDataset) -> pl.Series:
    is_duplicate = col("dropped").eq_missing(DropReason.DUPLICATE.value)
    is_inconsistent = is_duplicate != col("duplicate_of").is_not_null()
    original_ids = col("face_id").filter(col("duplicate_of").is_null())
    refers_to_original = col("duplicate_of").is_in(original_ids.implode())
    return dataset.manifest.filter(is_inconsistent | ~refers_to_original)["face_id"]


def find_missing_crops(dataset: PublishedDataset) -> pl.Series:
    crop_files = dataset.manifest.select(parse_crop_file()).to_series().drop_nulls().unique()
    return subtract_values(crop_files.sort(), list_files(dataset.directory))


INVARIANTS = (
    Invariant(
        "every_file_is_in_the_manifest",
        "Each file in the collection has a row, and no other file does.",
        find_unmatched_sources,
    ),
    Invariant(
        "every_row_is_kept_or_has_a_reason",
        "Each row has either an identity or a known drop reason.",
        find_invalid_outcomes,
    ),
    Invariant("face_ids_are_unique", "No two faces have the same id.", find_repeated_face_ids),
    Invariant(
        "duplicates_point_at_originals",
        "Each duplicate, and no other row, refers to a face that is not itself a duplicate.",
        find_invalid_duplicates,
    ),
    Invariant(
        "every_kept_face_has_its_crop",
        "Each kept face has a file in its identity's directory, or its shard's archive.",
        find_missing_crops,
    ),
)
