"""Random access to a gzip file, through an index of the decompressor's state at seek points.

Building the index takes one pass over the file. Processes share it through the cache directory.
"""

import gzip
import hashlib
import io
import math
import weakref
import zlib
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from typing import Any, BinaryIO

from face_assets.sources.containers.base import DamagedContainerError
from face_assets.sources.containers.block_cache import BlockCache

GZIP_ERRORS = (gzip.BadGzipFile, EOFError, zlib.error)
WINDOW_BYTES = 2**15  # of the content, stored with each seek point
MIN_BLOCK_BYTES = 2**21
MAX_BLOCK_BYTES = 2**24
SEEK_POINTS_PER_BLOCK = 2  # a block is decompressed from the last seek point before it
READ_BUFFER_BYTES = 2**18
MIN_SHARED_INDEX_FILE_BYTES = 2**23  # each process indexes a smaller file in under 50 ms


class GzipReader:
    def __init__(
        self,
        open_file: Callable[[], AbstractContextManager[BinaryIO]],
        cache_directory: Path | None,
    ) -> None:
        self._open_file = open_file
        self._cache_directory = cache_directory
        self._blocks = BlockCache[int, bytes](len)
        self._stream: Any = None
        exit_stack = ExitStack()
        weakref.finalize(self, exit_stack.close)
        self._file = exit_stack.enter_context(open_file())
        self._file_size = self._file.seek(0, io.SEEK_END)
        # This size makes the index about as large as two blocks.
        balanced_bytes = math.isqrt(self._file_size * WINDOW_BYTES)
        self._block_bytes = min(max(balanced_bytes, MIN_BLOCK_BYTES), MAX_BLOCK_BYTES)

    def read_range(self, offset: int, size: int) -> bytes:
        """Return `size` bytes of the decompressed content."""
        parts = []
        while size:
            block_index, start = divmod(offset, self._block_bytes)
            part = self._blocks.get_block(block_index, self._read_block)[start : start + size]
            if not part:
                raise DamagedContainerError("its data in the archive is damaged or missing")
            parts.append(part)
            offset, size = offset + len(part), size - len(part)
        return b"".join(parts)

    def _read_block(self, block_index: int) -> bytes:
        from indexed_gzip import ZranError

        self._stream = self._stream or self._open_indexed_stream()
        offset = block_index * self._block_bytes
        try:
            self._stream.seek(offset)
            return self._stream.read(self._block_bytes)
        except ZranError:  # indexed_gzip gives nothing of the last blocks before any damage
            return self._read_until_damage(offset)

    def _read_until_damage(self, offset: int) -> bytes:
        block = bytearray()
        with self._open_file() as file, suppress(*GZIP_ERRORS):
            stream = gzip.GzipFile(fileobj=file)
            stream.seek(offset)
            while len(block) < self._block_bytes and (data := stream.read1(READ_BUFFER_BYTES)):
                block += data
        return bytes(block[: self._block_bytes])

    def _open_indexed_stream(self) -> Any:
        """Without a shared index, the stream indexes as much of the file as is read."""
        from filelock import FileLock
        from indexed_gzip import ZranError, _IndexedGzipFile  # IndexedGzipFile adds a buffer

        index_path = self._get_index_path()
        self._file.seek(0)
        stream = _IndexedGzipFile(
            fileobj=self._file,
            spacing=self._block_bytes // SEEK_POINTS_PER_BLOCK,
            readbuf_size=READ_BUFFER_BYTES,
            skip_crc_check=True,  # the listing has checked it
        )
        if index_path:
            index_path.parent.mkdir(exist_ok=True)
            with FileLock(index_path.with_suffix(".lock")), suppress(ZranError):
                if index_path.exists():
                    stream.import_index(str(index_path))
                else:
                    _build_index(stream, index_path)
        return stream

    def _get_index_path(self) -> Path | None:
        """The name is a hash of the file's size, start and end. The end holds the content's CRC."""
        directory = self._cache_directory
        is_small = self._file_size < MIN_SHARED_INDEX_FILE_BYTES
        if is_small or directory is None or not directory.parent.is_dir():
            return None
        digest = hashlib.sha256(b"%d" % self._file_size)
        for offset in (0, max(self._file_size - READ_BUFFER_BYTES, 0)):
            self._file.seek(offset)
            digest.update(self._file.read(READ_BUFFER_BYTES))
        return directory / f"{digest.hexdigest()}.gzidx"


def _build_index(stream: Any, index_path: Path) -> None:
    from indexed_gzip import ZranError

    with suppress(ZranError):  # the seek points before the damage are valid
        stream.build_full_index()
    partial_path = index_path.with_suffix(".partial")
    stream.export_index(str(partial_path))
    partial_path.replace(index_path)
