"""Listing a source, and diagnosing one that has no photo."""

from collections import Counter
from collections.abc import Iterator
from pathlib import PurePosixPath

import polars as pl
from polars import col

from face_assets.errors import InputError
from face_assets.extraction.decoding.photos import InvalidPhotoError, Photo
from face_assets.schemas import DropReason
from face_assets.sources.base import Source
from face_assets.sources.combined import CombinedSource
from face_assets.sources.format_labels import has_only_labeled_containers
from face_assets.sources.system_files import SKIPPED_PROBLEM

MAX_REPORTED_SUFFIXES = 5
MISSING_EXTRA_TEXT = "is not installed"


def list_photos(source: Source, previous: pl.DataFrame | None = None) -> pl.DataFrame:
    """Return the listing. Raise if any source has no image, as when its disk is not mounted."""
    listing = source.list_files(previous)
    for part, rows in _split_listing(source, listing):
        _check_has_photo(part, rows)
    return listing


def is_labeled_by_format(source: Source, listing: pl.DataFrame) -> bool:
    """Return whether labels are a safe default: a run with labels drops unlabeled people."""
    parts = _split_listing(source, listing)
    return all(part.is_labeled or has_only_labeled_containers(rows) for part, rows in parts)


def _split_listing(source: Source, listing: pl.DataFrame) -> Iterator[tuple[Source, pl.DataFrame]]:
    """Yield each of the user's sources with its rows."""
    if isinstance(source, CombinedSource):
        for name, part in source.sources.items():
            yield part, source.select_rows(listing, name)
    else:
        yield source, listing


def _check_has_photo(source: Source, listing: pl.DataFrame) -> None:
    if listing.is_empty():
        raise InputError(f"No photos in {source.location}: it is empty.")
    problems: Counter[str] = Counter()
    readable_files = listing.filter(col("problem").is_null())
    if any(_is_image(source, path, problems) for path in readable_files["path"]):
        return

    # A skipped file may be a named pipe, which has size 0 and blocks when it is opened.
    skipped_files = listing.filter(col("problem") == SKIPPED_PROBLEM, col("size") > 0)
    if any(_is_image(source, path, problems) for path in skipped_files["path"]):
        raise InputError(
            f"No photos in {source.location} outside its trash and cache directories. "
            "To read those, pass --set include_system_directories=true."
        )
    message = (
        f"No photos in {source.location}: it contains {len(listing):,} files, "
        f"none of them a readable image ({_summarize_suffixes(listing['source'])})."
    )
    problems.update(listing.filter(col("problem") != SKIPPED_PROBLEM)["problem"])
    if problems:
        message += f" The most common problem: {problems.most_common(1)[0][0].rstrip('.')}."
    raise InputError(message)


def _is_image(source: Source, path: bytes, problems: Counter[str]) -> bool:
    """Count the cause in `problems` if the file is an image that cannot be read."""
    try:
        with source.open_file(path) as file:
            Photo(file)
    except InvalidPhotoError as error:
        if error.reason != DropReason.NOT_A_PHOTO or MISSING_EXTRA_TEXT in str(error):
            problems[str(error)] += 1
        return error.reason == DropReason.TOO_LARGE
    except OSError as error:
        problems[error.strerror or str(error)] += 1
        return False
    return True


def _summarize_suffixes(file_names: pl.Series) -> str:
    counts = Counter(PurePosixPath(name).suffix.lower() or "other" for name in file_names)
    most_common = counts.most_common(MAX_REPORTED_SUFFIXES)
    return ", ".join(f"{suffix} {count:,}" for suffix, count in most_common)
