"""A source that is a local directory tree, or one local file."""

import os
import stat
from collections import deque
from collections.abc import Iterator, Sequence
from operator import attrgetter
from pathlib import Path
from typing import BinaryIO

import polars as pl
from more_itertools import map_reduce

from face_assets.errors import InputError
from face_assets.sources.base import ListedFile, Source, build_listing, format_source_name
from face_assets.sources.containers.formats import find_container_format


class DirectorySource(Source):
    """Every file under a directory. A file's locator is its relative path."""

    location: Path

    def __init__(self, location: Path, excluded_paths: Sequence[Path] = ()) -> None:
        super().__init__(location)
        self._excluded_paths = excluded_paths

    def list_files(self, previous: pl.DataFrame | None = None) -> pl.DataFrame:
        if not self.location.exists():
            raise InputError(f"The photos directory {self.location} does not exist.")
        if not self.location.is_dir():
            if find_container_format(self.location.name) is None:
                raise InputError(
                    f"The source {self.location} is neither a directory nor a .rec file, "
                    "an archive, a Parquet file or a video."
                )
            path = os.fsencode(self.location)
            return build_listing([_describe_file(path, b"", os.stat(path))])
        files = _walk_directory(self.location, _PathMatcher(self._excluded_paths))
        return build_listing(files).sort("path")

    def open_file(self, path: bytes) -> BinaryIO:
        return self._get_local_path(path).open("rb")

    def get_change_time(self, path: bytes) -> float:
        return self._get_local_path(path).stat().st_ctime

    def is_available(self) -> bool:
        # An unmounted disk leaves an empty mount point.
        return self.location.is_file() or any(self.location.glob("*"))

    def _get_local_path(self, path: bytes) -> Path:
        return self.location / os.fsdecode(path)


class _PathMatcher:
    """A set of files and directories. A lookup makes system calls only if a name matches."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths_by_name = map_reduce(
            paths, lambda path: os.fsencode(path.resolve().name).lower()
        )

    def contains_path(self, path: bytes) -> bool:
        candidates = self._paths_by_name.get(os.path.basename(path).lower())
        return candidates is not None and any(_is_same_file(each, path) for each in candidates)


def _is_same_file(candidate: Path, path: bytes) -> bool:
    if os.path.realpath(path) == os.fsencode(os.path.realpath(candidate)):
        return True
    # An inode number also matches a path in another letter case or under another mount point.
    has_inode = candidate.exists() and candidate.stat().st_ino != 0
    return has_inode and os.path.samefile(candidate, path)


def _walk_directory(root: Path, excluded: _PathMatcher) -> Iterator[ListedFile]:
    """Follow symbolic links, and visit each directory once.

    Directories are identified by their real paths, because some file systems have no inode numbers.
    """
    root_prefix = os.path.join(os.fsencode(root), b"")
    visited_directories: set[bytes] = set()
    pending_paths = deque([root_prefix])

    def enqueue_entries(directory: bytes) -> None:
        real_path = os.path.realpath(directory)
        if real_path in visited_directories or excluded.contains_path(real_path):
            return
        visited_directories.add(real_path)
        for entry in sorted(os.scandir(directory), key=attrgetter("name")):
            if entry.is_symlink():  # visited last, so that a directory has its real name
                pending_paths.appendleft(entry.path)
            else:
                pending_paths.append(entry.path)

    while pending_paths:
        path = pending_paths.pop()
        relative_path = path.removeprefix(root_prefix)
        try:
            status = os.stat(path)
            if stat.S_ISDIR(status.st_mode):
                enqueue_entries(path)
            elif not excluded.contains_path(path):
                yield _describe_file(path, relative_path, status)
        except OSError as error:
            yield ListedFile(
                format_source_name(relative_path), relative_path, problem=error.strerror
            )


def _describe_file(path: bytes, relative_path: bytes, status: os.stat_result) -> ListedFile:
    file_state = status.st_size, status.st_mtime_ns, status.st_ctime_ns
    name = format_source_name(relative_path)
    return ListedFile(name, relative_path, *file_state, _find_problem(path, status))


def _find_problem(path: bytes, status: os.stat_result) -> str | None:
    if not stat.S_ISREG(status.st_mode):
        return "not a regular file"
    if not os.access(path, os.R_OK):
        return "Permission denied"
    return None
