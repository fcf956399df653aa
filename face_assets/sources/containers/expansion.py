"""A source in which each container file is replaced by its members."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import lru_cache, partial
from pathlib import Path
from threading import Lock
from typing import Any, BinaryIO

import polars as pl
from polars import col

from face_assets.errors import SetupError
from face_assets.schemas import FILE_LISTING
from face_assets.sources.base import (
    DeclaredPhoto,
    ListedFile,
    Source,
    build_listing,
    format_source_name,
)
from face_assets.sources.containers.base import Container, DamagedContainerError
from face_assets.sources.containers.formats import CONTAINER_FORMATS, find_container_format
from face_assets.sources.problems import NESTED_PROBLEM
from face_assets.sources.system_files import SKIPPED_PROBLEM, mark_system_files
from face_assets.utils.locations import get_location_name
from face_assets.utils.threads import map_in_threads

ADDRESS_SEPARATOR = b"\0"  # no file name contains it
MAX_OPEN_CONTAINERS = 4


class ExpandedSource(Source):
    """A member's locator is its container's locator, a null byte, and its address.

    A member has its container's `modified` and `changed`. If `files` is a single file, that file's
    name and locator are empty.
    """

    def __init__(
        self,
        files: Source,
        include_system_directories: bool = False,
        cache_directory: Path | None = None,
    ) -> None:
        super().__init__(files.location)
        self._files = files
        self._include_system_directories = include_system_directories
        self._cache_directory = cache_directory
        self._lock = Lock()
        self._get_container = lru_cache(MAX_OPEN_CONTAINERS)(self._create_container)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._files, self._include_system_directories, self._cache_directory)

    def list_files(self, previous: pl.DataFrame | None = None) -> pl.DataFrame:
        self._get_container.cache_clear()
        listing = self._mark_skipped_files(self._files.list_files())
        suffixes = [suffix for format in CONTAINER_FORMATS for suffix in format.suffixes]
        file_name = col("source").replace("", get_location_name(self.location)).str.to_lowercase()
        has_suffix = pl.any_horizontal(False, *map(file_name.str.ends_with, suffixes))
        is_container = has_suffix & col("problem").is_null() & (col("size") > 0)
        containers = [ListedFile(*row) for row in listing.filter(is_container).iter_rows()]
        if containers:
            previous = FILE_LISTING.create_empty() if previous is None else previous
            previous = FILE_LISTING.conform_rows(previous).sort("path")
            members = pl.concat(map_in_threads(partial(self._expand_file, previous), containers))
            members = self._mark_skipped_files(members)
            listing = pl.concat([listing.filter(~is_container), members]).sort("path")
        return listing.with_columns(col("source").replace("", get_location_name(self.location)))

    def open_file(self, path: bytes) -> AbstractContextManager[BinaryIO]:
        container_path, address = split_locator(path)
        if address is None:
            return self._files.open_file(path)
        if not address:
            raise DamagedContainerError("the container is damaged")
        with self._lock:
            container = self._get_container(container_path)
        return container.open_member(address)

    def get_declared_photo(self, path: bytes) -> DeclaredPhoto | None:
        container_path, address = split_locator(path)
        return self._get_format(container_path).get_declared_photo(address) if address else None

    def is_independent_file(self, path: bytes) -> bool:
        """See `Container.is_independent_member`."""
        container_path, address = split_locator(path)
        return not address or self._get_format(container_path).is_independent_member(address)

    def get_change_time(self, path: bytes) -> float:
        return self._files.get_change_time(split_locator(path)[0])

    def is_available(self) -> bool:
        return self._files.is_available()

    def check_available(self) -> None:
        self._files.check_available()

    def _mark_skipped_files(self, listing: pl.DataFrame) -> pl.DataFrame:
        return listing if self._include_system_directories else mark_system_files(listing)

    def _get_format(self, path: bytes) -> type[Container]:
        file_name = format_source_name(path) or get_location_name(self.location)
        container_format = find_container_format(file_name)
        if container_format is None:
            raise DamagedContainerError(f"{file_name} is not a container")
        return container_format

    def _create_container(self, path: bytes) -> Container:
        return self._get_format(path)(partial(self._files.open_file, path), self._cache_directory)

    def _expand_file(self, previous: pl.DataFrame, file: ListedFile) -> pl.DataFrame:
        """Return the rows that replace `file`: those of `previous`, if the file is unchanged."""
        bounds = pl.Series([file.path + ADDRESS_SEPARATOR, file.path + b"\1"])
        start, end = previous["path"].search_sorted(bounds, "left")
        members = previous[start:end].filter(modified=file.modified, changed=file.changed)
        is_outdated = self._include_system_directories and SKIPPED_PROBLEM in members["problem"]
        if len(members) and not is_outdated:
            return members
        try:
            members = build_listing(self._list_members(file))
        except (OSError, SetupError) as error:
            problem = getattr(error, "strerror", None) or str(error)
            return build_listing([file._replace(problem=problem)])
        return members if len(members) else build_listing([file])

    def _list_members(self, file: ListedFile) -> Iterator[ListedFile]:
        """After damage, the last row stands for the rest of the container."""
        container = self._create_container(file.path)
        path_prefix = file.path + ADDRESS_SEPARATOR
        name_prefix = (file.source or get_location_name(self.location)) + container.separator
        if not file.source and container.separator == "/":  # the source is named like a directory
            name_prefix = ""
        times = file.modified, file.changed
        try:
            for name, address, size, problem, label in container.list_members():
                path = path_prefix + address
                problem = NESTED_PROBLEM if find_container_format(name) else problem
                yield ListedFile(name_prefix + name, path, size, *times, problem, label)
        except DamagedContainerError as error:
            yield file._replace(path=path_prefix, problem=str(error))


def split_locator(path: bytes) -> tuple[bytes, bytes | None]:
    """Return the locator of the stored file, and the member's address if `path` is a member's."""
    file_path, separator, address = path.partition(ADDRESS_SEPARATOR)
    return file_path, address if separator else None
