"""zip archives. A member's address locates its data, so that reading skips the directory."""

import io
import struct
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

from face_assets.sources.containers.archive import Archive, build_address, parse_address
from face_assets.sources.containers.base import DamagedContainerError, Member
from face_assets.sources.containers.labels import SidecarLabels, is_label_file
from face_assets.sources.containers.limits import ExpansionLimit
from face_assets.sources.containers.member_names import MemberNames
from face_assets.sources.containers.zip_headers import (
    LOCAL_HEADER_SIGNATURE,
    UTF8_NAME_FLAG,
    read_local_header,
    recover_entries,
)

ADDRESS = struct.Struct("<QQQIH")  # the header's offset, both sizes, the CRC and the method
ENTRY_SIGNATURE = b"PK\x01\x02"  # in the directory
ENCRYPTED_FLAG = 0x1
SUPPORTED_METHODS = (0, 8, 12, 14, 93)  # none, Deflate, bzip2, LZMA and Zstandard
PARSING_ERRORS = (zipfile.BadZipFile, NotImplementedError, ValueError, struct.error)


class ZipArchive(Archive):
    suffixes = (".zip",)

    def scan_members(self, file: BinaryIO, labels: SidecarLabels) -> Iterator[Member]:
        file_size = file.seek(0, io.SEEK_END)
        limit = ExpansionLimit(file_size)
        names = MemberNames()
        for entry in _read_entries(file):
            stored_name = _decode_name(entry)
            if stored_name.endswith("/"):
                continue
            name = names.assign_name(stored_name)
            problem = _find_problem(entry, file_size) or limit.add_member(entry.file_size)
            if problem:
                yield Member(name, build_address(name, ADDRESS, 0, 0, 0, 0, 0), 0, problem)
                continue
            extent = entry.header_offset, entry.compress_size, entry.file_size
            address = build_address(name, ADDRESS, *extent, entry.CRC, entry.compress_type)
            member = Member(name, address, entry.file_size)
            if is_label_file(member):
                try:
                    labels.add_label_file(name, _read_member(file, address))
                except DamagedContainerError as error:
                    member = member._replace(problem=str(error))
            yield member

    def open_member(self, address: bytes) -> BinaryIO:
        with self.open_file() as file:
            return io.BytesIO(_read_member(file, address))

    @staticmethod
    def is_independent_member(address: bytes) -> bool:
        return True


def _read_entries(file: BinaryIO) -> Iterator[zipfile.ZipInfo]:
    """Yield nothing for a file of another format."""
    try:
        entries = zipfile.ZipFile(file).infolist()
        # After a damaged length, `zipfile` silently takes the later entries for part of this one.
        for entry in entries[-1:]:
            if ENTRY_SIGNATURE in entry.orig_filename.encode() + entry.extra + entry.comment:
                raise zipfile.BadZipFile
    except PARSING_ERRORS as error:
        file.seek(0)
        if file.read(len(LOCAL_HEADER_SIGNATURE)) == LOCAL_HEADER_SIGNATURE:
            yield from recover_entries(file)
            raise DamagedContainerError(
                "the archive is truncated or its directory is damaged, so members may be missing"
            ) from error
    else:
        yield from entries


def _decode_name(entry: zipfile.ZipInfo) -> str:
    name = entry.filename
    if not entry.flag_bits & UTF8_NAME_FLAG:
        with suppress(UnicodeError):  # macOS writes UTF-8 without the flag
            name = name.encode("cp437").decode()
    return name.replace("\\", "/")  # as PowerShell 5 writes it


def _find_problem(entry: zipfile.ZipInfo, archive_size: int) -> str | None:
    if entry.flag_bits & ENCRYPTED_FLAG:
        return "it is encrypted: unpack the archive"
    if entry.compress_type not in SUPPORTED_METHODS:
        return f"compression method {entry.compress_type} is not supported: unpack the archive"
    if not 0 <= entry.header_offset <= archive_size - entry.compress_size:
        return "its data is outside the archive"
    return None


def _read_member(file: BinaryIO, address: bytes) -> bytes:
    entry = zipfile.ZipInfo("member")
    offset, entry.compress_size, entry.file_size, entry.CRC, entry.compress_type = parse_address(
        address, ADDRESS
    )
    if read_local_header(file, offset) is None:
        raise DamagedContainerError("its header in the archive is damaged")
    # No method doubles the size of its input, but for a few bytes of framing.
    compressed = io.BytesIO(file.read(min(entry.compress_size, 2 * entry.file_size + 1024)))
    try:
        return zipfile.ZipExtFile(compressed, "r", entry).read(entry.file_size)
    except Exception as error:  # each decompressor has its own exception
        raise DamagedContainerError(f"its data in the archive is damaged: {error}") from error
