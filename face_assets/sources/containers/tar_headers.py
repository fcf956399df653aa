"""Reading a tar archive's headers in one forward pass, and past any that are damaged."""

import tarfile
from collections.abc import Iterator
from typing import Any, BinaryIO

from face_assets.sources.containers.base import DamagedContainerError
from face_assets.sources.containers.limits import ExpansionLimit

MAX_EXTENDED_HEADER_BYTES = 2**19
MAX_BYTES_BEFORE_FIRST_HEADER = 2**26  # a file without a header by then is of another format


class _NoHeaderError(Exception):
    """The file is not a tar archive."""


class _MonitoredStream:
    """Bounds what `tarfile` reads, and records what it skips silently.

    Attributes:
        search_offset: Where the next header is expected.
        data_offset: That of the first block from `search_offset` on that is not all zeros.
    """

    def __init__(self, stream: BinaryIO, limit: ExpansionLimit) -> None:
        self._stream = stream
        self._limit = limit
        self.tell = stream.tell
        self.search_offset = 0
        self.data_offset: int | None = None

    def seek(self, offset: int) -> int:
        self._limit.check_byte_count(offset)
        return self._stream.seek(offset)

    def read(self, size: int) -> bytes:
        offset = self.tell()
        if self.search_offset == 0 and offset > MAX_BYTES_BEFORE_FIRST_HEADER:
            raise _NoHeaderError
        self._limit.check_byte_count(offset)
        if not 0 <= size <= MAX_EXTENDED_HEADER_BYTES:
            raise tarfile.ReadError(f"a header is over {MAX_EXTENDED_HEADER_BYTES:,} bytes")
        data = self._stream.read(size)
        if self.data_offset is None and offset >= self.search_offset and data.strip(b"\0"):
            self.data_offset = offset
        return data


def read_entries(stream: BinaryIO, limit: ExpansionLimit) -> Iterator[tarfile.TarInfo]:
    """Yield each entry with `stream` at its data, and raise at the end if any part was damaged.

    Yield nothing for a file of another format.
    """
    monitored: Any = _MonitoredStream(stream, limit)
    damage_offsets = []
    try:
        # `ignore_zeros` also skips invalid headers, and reads concatenated archives.
        archive = tarfile.TarFile(fileobj=monitored, ignore_zeros=True)
        while entry := archive.next():
            if monitored.data_offset < entry.offset:
                damage_offsets.append(monitored.data_offset)
            if entry.size < 0:
                raise tarfile.ReadError("an entry has a negative size")
            monitored.search_offset, monitored.data_offset = archive.offset, None
            archive.members.clear()  # type: ignore[attr-defined]
            yield entry
    except _NoHeaderError:
        return
    except (tarfile.TarError, ValueError, RecursionError) as error:
        raise DamagedContainerError(f"the archive is truncated or damaged: {error}") from error
    if monitored.search_offset == 0:
        return
    if monitored.data_offset is not None:
        damage_offsets.append(monitored.data_offset)
    if damage_offsets:
        raise DamagedContainerError(
            f"the archive is damaged at byte {damage_offsets[0]:,}, so members may be missing"
        )
    if stream.tell() == monitored.search_offset:
        raise DamagedContainerError("the archive has no end marker, so members may be missing")
