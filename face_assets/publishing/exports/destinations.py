"""The directory that an export is written to: a local one, or a URL's."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import polars as pl
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem
from more_itertools import constrained_batches

from face_assets.errors import InputError
from face_assets.publishing.exports.registry import create_export_directory, record_partial_export
from face_assets.sources.remote.filesystems import open_filesystem, translate_remote_errors
from face_assets.utils.locations import Location

MAX_BATCH_BYTES = 2**26  # of small files, which an object store receives concurrently
MAX_BATCH_LENGTH = 256


@dataclass(frozen=True)
class ExportDirectory:
    filesystem: AbstractFileSystem
    path: str
    _top_level_names: set[str] = field(default_factory=set)  # of everything written

    def create_file(self, name: str) -> BinaryIO:
        return self.filesystem.open(self._register_name(name), "wb")

    def write_file(self, name: str, content: bytes) -> None:
        self.write_files([(name, content)])

    def write_files(self, files: Iterable[tuple[str, bytes]]) -> None:
        """Write each relative path's content, and create its parent directories."""
        batches = constrained_batches(
            files, MAX_BATCH_BYTES, MAX_BATCH_LENGTH, lambda file: len(file[1]), strict=False
        )
        for batch in batches:
            contents = {self._register_name(name): content for name, content in batch}
            self.create_parents(contents)
            self.filesystem.pipe(contents)

    def create_parents(self, paths: Iterable[str]) -> None:
        if not self.filesystem.async_impl:  # the object stores, which have no directories
            for parent in {path.rpartition("/")[0] for path in paths}:
                self.filesystem.makedirs(parent, exist_ok=True)

    def remove_written_files(self) -> None:
        """Keep what another client has stored under `path` during the export."""
        for file_path in self.filesystem.find(self.path):  # `rm` would read a path as a glob
            name = file_path.removeprefix(self.path).lstrip("/")
            if name.partition("/")[0] in self._top_level_names:
                self.filesystem.rm_file(file_path)

    def _register_name(self, name: str) -> str:
        """Return the full path of a file that is about to be written."""
        self._top_level_names.add(name.partition("/")[0])
        return f"{self.path}/{name}"


def check_destination(destination: Location) -> None:
    is_occupied = False
    if isinstance(destination, str):
        with _report_remote_errors(destination), suppress(FileNotFoundError):
            filesystem, path = open_filesystem(destination)
            is_occupied = bool(filesystem.ls(path))  # `exists` returns False after some errors
    else:
        is_occupied = destination.exists() and (
            not destination.is_dir() or any(destination.iterdir())
        )
    if is_occupied:
        raise InputError(
            f"{destination} is not an empty directory, and an export never overwrites."
        )
    if isinstance(destination, Path) and (destination.is_mount() or destination == Path.cwd()):
        raise InputError(
            f"{destination} cannot be replaced atomically: give a new directory inside it."
        )


@contextmanager
def open_destination(
    destination: Location, registry_directory: Path, faces: pl.LazyFrame
) -> Iterator[ExportDirectory]:
    """Yield the directory to write to. If the block raises an exception, its files are removed.

    An object store has no atomic rename. So `faces` are registered first, and `forget` reports
    the files that a killed export leaves.
    """
    if isinstance(destination, Path):
        with create_export_directory(registry_directory, destination) as local_path:
            yield ExportDirectory(LocalFileSystem(), str(local_path))
        return
    with _report_remote_errors(destination):
        filesystem, path = open_filesystem(destination)
        registry_entry = record_partial_export(registry_directory, faces, destination)
        directory = ExportDirectory(filesystem, path)
        try:
            directory.create_parents([f"{path}/"])
            yield directory
        except BaseException:
            with suppress(Exception):  # the connection may be what failed
                directory.remove_written_files()
                registry_entry.unlink()
            raise
        registry_entry.unlink()


@contextmanager
def _report_remote_errors(url: str) -> Iterator[None]:
    try:
        with translate_remote_errors():
            yield
    except OSError as error:
        raise InputError(f"Cannot export to {url}. {error.strerror}.") from None
