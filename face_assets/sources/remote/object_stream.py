"""A seekable stream of a remote object, which requests as much as its access pattern needs."""

import errno
import io
from collections.abc import Callable

MIN_READAHEAD_BYTES = 2**16  # enough for a zip member's header and a small photo
MAX_READAHEAD_BYTES = 2**24


class ObjectStream(io.BufferedIOBase):
    """The readahead doubles while reads are sequential, as in a listing, and is reset by a jump.

    fsspec's files have a fixed readahead, and request the object's size when they are opened.

    Args:
        read_range: Returns the bytes from a start offset to an end offset, or to the object's end.
        get_size: Is called only for a position relative to the end.
    """

    def __init__(self, read_range: Callable[[int, int], bytes], get_size: Callable[[], int]):
        self._read_range = read_range
        self._get_size = get_size
        self._size: int | None = None
        self._position = 0
        self._buffer = b""
        self._buffer_offset = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            self._size = self._get_size() if self._size is None else self._size
            offset += self._size
        elif whence == io.SEEK_CUR:
            offset += self._position
        if offset < 0:
            raise OSError(errno.EINVAL, f"offset={offset} is negative")
        self._position = offset
        return offset

    def read(self, size: int | None = -1) -> bytes:
        position = self._position
        if size is None or size < 0:
            size = max(self.seek(0, io.SEEK_END) - position, 0)
        start = position - self._buffer_offset
        data = self._buffer[start : start + size] if start >= 0 else b""
        if len(data) < size:
            self._fill_buffer(position + len(data), size - len(data))
            data += self._buffer[: size - len(data)]
        self._position = position + len(data)
        return data

    def _fill_buffer(self, offset: int, size: int) -> None:
        gap_bytes = offset - self._buffer_offset - len(self._buffer)
        is_sequential = 0 <= gap_bytes <= len(self._buffer)
        readahead = min(2 * len(self._buffer), MAX_READAHEAD_BYTES) if is_sequential else 0
        end_offset = offset + max(size, readahead, MIN_READAHEAD_BYTES)
        is_at_end = self._size is not None and offset >= self._size
        self._buffer = b"" if is_at_end else self._read_range(offset, end_offset)
        if len(self._buffer) > end_offset - offset:
            raise OSError(errno.ESPIPE, "The server does not support range requests")
        if self._buffer and len(self._buffer) < end_offset - offset:
            self._size = offset + len(self._buffer)
        self._buffer_offset = offset
