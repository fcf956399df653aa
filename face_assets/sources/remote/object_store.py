"""A source that is every object under a URL, or the one object at that URL."""

import hashlib
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import cached_property, partial
from typing import Any, BinaryIO, cast

import polars as pl

from face_assets.errors import InputError
from face_assets.sources.base import ListedFile, Source, build_listing
from face_assets.sources.containers.formats import find_container_format
from face_assets.sources.remote.filesystems import (
    S3_SCHEMES,
    open_filesystem,
    translate_remote_errors,
)
from face_assets.sources.remote.object_stream import MAX_READAHEAD_BYTES, ObjectStream

# The keys of an object's details in the file systems of fsspec.
VERSION_KEYS = ("Size", "size", "ETag", "etag", "generation", "sha", "blob_id")
TIME_KEYS = ("LastModified", "last_modified", "mtime", "created")
RELATIVE_COMPONENT_PATTERN = re.compile(r"(?<![^/])\.\.?(?![^/])")  # a key may hold `..`

type ObjectDetails = dict[str, Any]


class ObjectStoreSource(Source):
    """An object's locator is its key relative to the URL. Its `changed` is a hash of its ETag."""

    location: str

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.location,)

    def list_files(self, previous: pl.DataFrame | None = None) -> pl.DataFrame:
        try:
            with translate_remote_errors():
                filesystem, root = self._filesystem_and_root
                if find_container_format(root) and filesystem.isfile(root):
                    return build_listing([_describe_object("", filesystem.info(root))])
                return build_listing(self._list_objects()).sort("path")
        except OSError as error:
            raise InputError(f"Cannot list {self.location}: {error.strerror}.") from None

    def open_file(self, path: bytes) -> BinaryIO:
        key = self._get_key(path)
        if not find_container_format(key):
            content = self._read_range(key, 0, MAX_READAHEAD_BYTES)
            if len(content) < MAX_READAHEAD_BYTES:  # so a photo takes one request
                return io.BytesIO(content)
        stream = ObjectStream(partial(self._read_range, key), partial(self._get_size, key))
        return cast(BinaryIO, stream)

    def get_change_time(self, path: bytes) -> float:
        return 0  # an object appears only once it is complete

    def is_available(self) -> bool:
        with suppress(OSError), translate_remote_errors():
            filesystem, root = self._filesystem_and_root
            return bool(filesystem.exists(root))
        return False

    def check_available(self) -> None:
        if not self.is_available():
            raise InputError(
                f"The photos in {self.location} cannot be reached: check the connection and the "
                "credentials, and run the command again."
            )

    @cached_property
    def _filesystem_and_root(self) -> tuple[Any, str]:
        return open_filesystem(self.location)

    def _get_key(self, path: bytes) -> str:
        root = self._filesystem_and_root[1]
        return f"{root}/{path.decode()}" if path else root

    def _list_objects(self) -> Iterator[ListedFile]:
        filesystem, root = self._filesystem_and_root
        if self.location.partition("://")[0] in S3_SCHEMES:
            objects = _list_s3_objects(filesystem, root)
        else:
            objects = iter(filesystem.find(root, detail=True).items())
        for key, details in objects:
            if key.startswith(f"{root}/") and not key.endswith("/"):  # that marks a directory
                yield _describe_object(key.removeprefix(f"{root}/"), details)

    def _get_size(self, key: str) -> int:
        with translate_remote_errors():
            return int(self._filesystem_and_root[0].size(key))

    def _read_range(self, key: str, start: int, end: int) -> bytes:
        try:
            with translate_remote_errors():
                return bytes(self._filesystem_and_root[0].cat_file(key, start=start, end=end))
        except (PermissionError, FileNotFoundError):
            raise
        except OSError:
            if start < self._get_size(key):
                raise
            return b""  # a server refuses a range that starts at the object's end


def _list_s3_objects(filesystem: Any, root: str) -> Iterator[tuple[str, ObjectDetails]]:
    """Unlike `find`, this holds one page at a time."""
    bucket, _, prefix = f"{root}/".partition("/")
    request = {"Bucket": bucket, "Prefix": prefix}
    while True:
        page = filesystem.call_s3("list_objects_v2", **request)
        yield from ((f"{bucket}/{item['Key']}", item) for item in page.get("Contents", []))
        if not page.get("IsTruncated"):
            return
        request["ContinuationToken"] = page["NextContinuationToken"]


def _describe_object(relative_key: str, details: ObjectDetails) -> ListedFile:
    name = RELATIVE_COMPONENT_PATTERN.sub(lambda match: "%2E" * len(match[0]), relative_key)
    size = details.get("Size") or details.get("size") or 0
    time = next((details[key] for key in TIME_KEYS if key in details), None)
    seconds = time.timestamp() if isinstance(time, datetime) else time
    modified = int(seconds * 1e9) if isinstance(seconds, int | float) else 0
    version = repr([details[key] for key in VERSION_KEYS if key in details])
    changed = int.from_bytes(hashlib.sha256(version.encode()).digest()[:8], signed=True)
    return ListedFile(name, relative_key.encode(), size, modified, changed)
