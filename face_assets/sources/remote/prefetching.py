"""Hiding an object store's latency, by reading files before they are opened."""

import io
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from threading import Lock
from typing import Any, BinaryIO

import polars as pl

from face_assets.sources.containers.expansion import ExpandedSource
from face_assets.sources.remote.filesystems import MAX_CONCURRENT_REQUESTS
from face_assets.sources.remote.object_stream import MAX_READAHEAD_BYTES

MAX_PREFETCHED_FILES = 512
MAX_PREFETCHED_BYTES = 2**27
MAX_RETAINED_BYTES = 2**27  # a shard of 4,096 photos of 32 KB


class RemoteSource(ExpandedSource):
    """Prefetched files are retained for a second reading: a request takes 2.7 ms of CPU time."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._prefetchers: tuple[_Prefetcher, ...] = ()  # several threads may each build a shard
        self._retained_files = _RetainedFiles()

    def list_files(self, previous: pl.DataFrame | None = None) -> pl.DataFrame:
        self._retained_files = _RetainedFiles()
        return super().list_files(previous)

    @contextmanager
    def prefetch_files(self, paths: Sequence[bytes]) -> Iterator[None]:
        prefetcher = _Prefetcher(self._read_small_file, filter(self.is_independent_file, paths))
        with self._lock:
            self._prefetchers += (prefetcher,)
        try:
            yield
        finally:
            with self._lock:
                self._prefetchers = tuple(set(self._prefetchers) - {prefetcher})
            prefetcher.cancel_requests()

    def open_file(self, path: bytes) -> AbstractContextManager[BinaryIO]:
        for prefetcher in self._prefetchers:
            if (content := prefetcher.take_content(path)) is not None:
                return io.BytesIO(content)
        return super().open_file(path)

    def _read_small_file(self, path: bytes) -> bytes | None:
        if content := self._retained_files.take_content(path):
            return content
        with super().open_file(path) as file:
            content = file.read(MAX_READAHEAD_BYTES)
        if len(content) == MAX_READAHEAD_BYTES:
            return None
        self._retained_files.add_content(path, content)
        return content


class _RetainedFiles:
    """The most recently downloaded files. Each can be taken once."""

    def __init__(self) -> None:
        self._contents: OrderedDict[bytes, bytes] = OrderedDict()
        self._byte_count = 0
        self._lock = Lock()

    def add_content(self, path: bytes, content: bytes) -> None:
        with self._lock:
            self._byte_count += len(content) - len(self._contents.pop(path, b""))
            self._contents[path] = content
            while self._byte_count > MAX_RETAINED_BYTES:
                self._byte_count -= len(self._contents.popitem(last=False)[1])

    def take_content(self, path: bytes) -> bytes:
        """Return no bytes for a file that is not retained."""
        with self._lock:
            content = self._contents.pop(path, b"")
            self._byte_count -= len(content)
            return content


class _Prefetcher:
    """Reads `paths` in order, and pauses while too many files have not been taken."""

    def __init__(self, read_file: Callable[[bytes], bytes | None], paths: Iterator[bytes]) -> None:
        self._read_file = read_file
        self._unrequested_paths = OrderedDict.fromkeys(paths)
        self._requests: dict[bytes, Future[bytes | None]] = {}
        self._active_count = 0
        self._byte_count = 0
        self._lock = Lock()
        self._executor = ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS, "face-assets-prefetch")
        with self._lock:
            self._submit_requests()

    def take_content(self, path: bytes) -> bytes | None:
        """Return None if the caller must read the file itself. Raise the request's error."""
        with self._lock:
            self._unrequested_paths.pop(path, None)
            request = self._requests.pop(path, None)
        if request is None:
            return None
        content = request.result()
        with self._lock:
            self._byte_count -= len(content or b"")
            self._submit_requests()
        return content

    def cancel_requests(self) -> None:
        with self._lock:
            self._unrequested_paths.clear()
        self._executor.shutdown(wait=False)

    def _submit_requests(self) -> None:
        while (
            self._unrequested_paths
            and self._active_count < MAX_CONCURRENT_REQUESTS
            and len(self._requests) < MAX_PREFETCHED_FILES
            and self._byte_count < MAX_PREFETCHED_BYTES
        ):
            path, _ = self._unrequested_paths.popitem(last=False)
            self._active_count += 1
            self._requests[path] = self._executor.submit(self._run_request, path)

    def _run_request(self, path: bytes) -> bytes | None:
        content = None
        try:
            content = self._read_file(path)
            return content
        finally:
            with self._lock:
                self._active_count -= 1
                self._byte_count += len(content or b"")
                self._submit_requests()
