"""tar archives, plain or compressed with gzip. WebDataset's shards are such archives."""

import gzip
import io
import os
import posixpath
import struct
import tarfile
from collections.abc import Iterator
from threading import Lock
from typing import Any, BinaryIO

from face_assets.sources.base import format_source_name
from face_assets.sources.containers.archive import Archive, build_address, parse_address
from face_assets.sources.containers.base import DamagedContainerError, Member
from face_assets.sources.containers.gzip_reader import GZIP_ERRORS, GzipReader
from face_assets.sources.containers.labels import SidecarLabels, is_label_file
from face_assets.sources.containers.limits import ExpansionLimit
from face_assets.sources.containers.member_names import MemberNames, normalize_name
from face_assets.sources.containers.tar_headers import read_entries

GZIP_SIGNATURE = b"\x1f\x8b"
ADDRESS = struct.Struct("<QQ?")  # the data's offset and size, and whether the archive is compressed
# A compressed archive is read segment by segment, and by name within each. A segment fits in the
# block cache, so that each block is decompressed once.
SEGMENT_BYTES = 2**25


class TarArchive(Archive):
    suffixes = (".tar", ".tar.gz", ".tgz")

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._gzip_reader: GzipReader | None = None
        self._lock = Lock()

    def scan_members(self, file: BinaryIO, labels: SidecarLabels) -> Iterator[Member]:
        is_compressed = file.read(len(GZIP_SIGNATURE)) == GZIP_SIGNATURE  # suffixes are often wrong
        limit = ExpansionLimit(file.seek(0, io.SEEK_END))
        file.seek(0)
        stream: Any = gzip.GzipFile(fileobj=file) if is_compressed else file
        try:
            yield from _scan_stream(stream, is_compressed, limit, labels)
        except GZIP_ERRORS as error:
            raise DamagedContainerError(f"the archive is truncated or damaged: {error}") from error

    def open_member(self, address: bytes) -> BinaryIO:
        offset, size, is_compressed = parse_address(address, ADDRESS)
        if is_compressed:
            with self._lock:
                reader = self._gzip_reader or GzipReader(self.open_file, self.cache_directory)
                self._gzip_reader = reader
            return io.BytesIO(reader.read_range(offset, size))
        with self.open_file() as file:
            file.seek(offset)
            return io.BytesIO(file.read(size))

    @staticmethod
    def is_independent_member(address: bytes) -> bool:
        _, _, is_compressed = parse_address(address, ADDRESS)
        return not is_compressed


def _scan_stream(
    stream: BinaryIO, is_compressed: bool, limit: ExpansionLimit, labels: SidecarLabels
) -> Iterator[Member]:
    names = MemberNames()
    extents: dict[str, tuple[int, int]] = {}  # the offset and size of each file's data
    links: list[tuple[str, str]] = []  # each link's name and its target's

    def create_member(name: str, offset: int, size: int, problem: str | None = None) -> Member:
        segment = offset // SEGMENT_BYTES if is_compressed else 0
        address = segment.to_bytes(4) + build_address(name, ADDRESS, offset, size, is_compressed)
        return Member(name, address, size, problem or limit.add_member(size))

    def resolve_links() -> Iterator[Member]:
        for name, target_name in links:
            if target_name in extents:
                yield create_member(name, *extents[target_name])
            else:
                yield create_member(name, 0, 0, "a link to no file of the archive")

    try:
        for entry in read_entries(stream, limit):
            if entry.isdir():
                continue
            name = names.assign_name(_decode_name(entry.name))
            if entry.islnk() or entry.issym():
                links.append((name, _get_link_target(entry)))
            elif not entry.isreg() or entry.issparse():
                yield create_member(name, 0, 0, "not a regular file")
            else:
                member = create_member(name, entry.offset_data, entry.size)
                if is_label_file(member):
                    labels.add_label_file(name, stream.read(entry.size))
                _skip_data(stream, entry, limit)
                extents[name] = entry.offset_data, entry.size
                yield member
    except (DamagedContainerError, *GZIP_ERRORS):
        yield from resolve_links()
        raise
    yield from resolve_links()


def _skip_data(stream: BinaryIO, entry: tarfile.TarInfo, limit: ExpansionLimit) -> None:
    """Move to the end of the entry's data, and raise if the archive ends before it."""
    end_offset = entry.offset_data + entry.size
    limit.check_byte_count(end_offset)
    if stream.tell() < end_offset:
        stream.seek(end_offset - 1)
        if not stream.read(1):
            name = _decode_name(entry.name)
            raise DamagedContainerError(f"the archive is truncated within {name}")


def _get_link_target(entry: tarfile.TarInfo) -> str:
    directory = posixpath.dirname(entry.name) if entry.issym() else ""
    target = posixpath.normpath(posixpath.join(directory, entry.linkname))
    is_outside = entry.issym() and target.startswith(("/", "../"))
    return "" if is_outside else normalize_name(_decode_name(target))


def _decode_name(name: str) -> str:
    return format_source_name(os.fsencode(name))
