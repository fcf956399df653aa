"""The header before each member's data in a zip archive (PKWARE's APPNOTE, 4.3.7 to 4.3.9)."""

import io
import re
import struct
from collections.abc import Iterator
from typing import BinaryIO
from zipfile import ZipInfo

LOCAL_HEADER_SIGNATURE = b"PK\x03\x04"
# The signature, flags, method, CRC, both sizes, and the lengths of the name and the extra field.
LOCAL_HEADER = struct.Struct("<4s2xHH4xIIIHH")
DESCRIPTOR_FLAG = 0x8  # the CRC and the sizes follow the data
UTF8_NAME_FLAG = 0x800
DESCRIPTOR_SIGNATURE = b"PK\x07\x08"
DESCRIPTOR = struct.Struct("<4xIII")
ZIP64_DESCRIPTOR = struct.Struct("<4xIQQ")
ZIP64_EXTRA_PREFIX = b"\x01\x00\x10\x00"  # its id and length, followed by both sizes
SEARCH_BLOCK_BYTES = 2**16


def read_local_header(file: BinaryIO, offset: int) -> ZipInfo | None:
    """Return None if no header is at `offset`. Otherwise leave the file at the member's data."""
    file.seek(offset)
    header = file.read(LOCAL_HEADER.size)
    if len(header) < LOCAL_HEADER.size or not header.startswith(LOCAL_HEADER_SIGNATURE):
        return None
    _, flags, method, crc, *sizes, name_length, extra_length = LOCAL_HEADER.unpack(header)
    encoding = "utf-8" if flags & UTF8_NAME_FLAG else "cp437"
    entry = ZipInfo(file.read(name_length).decode(encoding, "replace"))
    entry.header_offset, entry.flag_bits, entry.compress_type = offset, flags, method
    entry.CRC, (entry.compress_size, entry.file_size) = crc, sizes
    entry.extra = file.read(extra_length)
    return entry


def recover_entries(file: BinaryIO) -> Iterator[ZipInfo]:
    """Follow the headers from the archive's start, for an archive that has lost its directory."""
    offset = 0
    while entry := read_local_header(file, offset):
        data_offset = file.tell()
        zip64_sizes = entry.extra.partition(ZIP64_EXTRA_PREFIX)[2][:16]
        is_zip64 = len(zip64_sizes) == 16
        descriptor_bytes = 0
        if entry.flag_bits & DESCRIPTOR_FLAG:
            layout = ZIP64_DESCRIPTOR if is_zip64 else DESCRIPTOR
            descriptor = _find_descriptor(file, data_offset, layout)
            if descriptor is None:
                return
            entry.CRC, entry.compress_size, entry.file_size = descriptor
            descriptor_bytes = layout.size
        elif is_zip64:
            entry.file_size, entry.compress_size = struct.unpack("<QQ", zip64_sizes)
        yield entry
        offset = data_offset + entry.compress_size + descriptor_bytes
        if offset > file.seek(0, io.SEEK_END):
            return


def _find_descriptor(
    file: BinaryIO, data_offset: int, layout: struct.Struct
) -> tuple[int, ...] | None:
    """Return the fields of the first descriptor whose compressed size is its own position."""
    block_start = 0
    while True:
        file.seek(data_offset + block_start)
        block = file.read(SEARCH_BLOCK_BYTES + layout.size)
        for match in re.finditer(DESCRIPTOR_SIGNATURE, block):
            if match.start() + layout.size <= len(block):
                fields = layout.unpack_from(block, match.start())
                if fields[1] == block_start + match.start():
                    return fields
        if len(block) <= SEARCH_BLOCK_BYTES:
            return None
        block_start += SEARCH_BLOCK_BYTES
