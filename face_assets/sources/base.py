"""The interface between the pipeline and the storage that holds the user's photos."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import BinaryIO, NamedTuple

import polars as pl
from more_itertools import chunked

from face_assets.errors import InputError
from face_assets.schemas import FILE_LISTING
from face_assets.utils.locations import Location

LISTING_BATCH_ROWS = 2**16


class ListedFile(NamedTuple):
    """A row of `schemas.FILE_LISTING`."""

    source: str
    path: bytes
    size: int = 0
    modified: int = 0
    changed: int = 0
    problem: str | None = None
    label: str | None = None  # supplied by the file's format


class DeclaredPhoto(NamedTuple):
    """What a listing knows of a photo that is encoded on demand, such as a video frame."""

    sha256: str  # identifies the photo, although its bytes depend on library versions
    width: int
    height: int


class Source(ABC):
    """A read-only collection of files.

    Each file has a name for the manifest (the listing's `source`), whose first component is its
    label, and a locator (the listing's `path`), which only the source interprets. Constructing a
    source reads nothing, so that a project opens while its photos are unavailable. The methods
    must be thread-safe.

    Attributes:
        is_aligned: Whether the format guarantees aligned crops, which need no detection.
        is_labeled: Whether the format guarantees that every file has a label.
    """

    is_aligned = False
    is_labeled = False

    def __init__(self, location: Location) -> None:
        self.location = location

    @abstractmethod
    def list_files(self, previous: pl.DataFrame | None = None) -> pl.DataFrame:
        """Return a `schemas.FILE_LISTING`, sorted by `path`.

        An unreadable file has a row with its `problem`. An unreadable source raises `InputError`.

        Args:
            previous: The last listing, in any order. An unchanged container keeps its rows from
                it, and is not read.
        """

    @abstractmethod
    def open_file(self, path: bytes) -> AbstractContextManager[BinaryIO]:
        """Open a listed file as a seekable stream. Raise `OSError` if it is missing or damaged."""

    @abstractmethod
    def get_change_time(self, path: bytes) -> float:
        """Return the current ctime of a listed file in seconds, or raise `OSError`."""

    @abstractmethod
    def is_available(self) -> bool:
        """Return False if the whole source is missing, rather than some of its files."""

    def check_available(self) -> None:
        if not self.is_available():
            raise InputError(f"The photos in {self.location} are missing: is their disk mounted?")

    def read_file(self, path: bytes) -> bytes:
        with self.open_file(path) as file:
            return file.read()

    def get_declared_photo(self, path: bytes) -> DeclaredPhoto | None:
        """Return None for a stored file, which must be read. Reads nothing."""
        return None

    def hash_content(self, path: bytes, content: bytes) -> str:
        """Return the manifest's `sha256` of a listed file with this content."""
        declared_photo = self.get_declared_photo(path)
        return declared_photo.sha256 if declared_photo else hashlib.sha256(content).hexdigest()

    def prefetch_files(self, paths: Sequence[bytes]) -> AbstractContextManager[object]:
        """Within the block, read ahead of the calls of `open_file`, which follow this order."""
        return nullcontext()


def build_listing(files: Iterable[ListedFile]) -> pl.DataFrame:
    """Return a `schemas.FILE_LISTING`. Only one batch of rows exists as Python objects."""
    schema = {**FILE_LISTING.columns, "label": pl.String}
    batches = chunked(map(tuple, files), LISTING_BATCH_ROWS)
    tables = (pl.DataFrame(batch, schema, orient="row") for batch in batches)
    return FILE_LISTING.conform_rows(pl.concat([pl.DataFrame(schema=schema), *tables]))


def format_source_name(path: bytes) -> str:
    """Return a relative path as UTF-8 text, with an escape sequence for each invalid byte."""
    return path.decode(errors="backslashreplace")
