"""MXNet RecordIO training sets: a source that reads them, and an encoder for their records.

A record's payload is a header, optional extra labels, and an encoded image. It is stored in parts,
split at each 4-byte-aligned occurrence of the magic number, which is omitted. Each part has a
prefix (the magic number, 3 bits of part type and 29 bits of length) and is padded to 4 bytes.
"""

import io
import os
import re
import struct
from collections.abc import Iterator
from enum import IntEnum
from pathlib import Path
from typing import BinaryIO

import polars as pl

from face_assets.errors import InputError
from face_assets.sources.base import ListedFile, Source, build_listing

MAGIC = struct.pack("<I", 0xCED7230A)
PART_PREFIX = struct.Struct("<4sI")  # the magic number, then the part's type and length
PART_LENGTH_BITS = 29
ALIGNMENT_BYTES = 4
HEADER = struct.Struct("<IfQQ")  # the count of extra labels, the label, and two ids
EXTRA_LABEL = struct.Struct("<f")
MAX_RECORD_BYTES = 2**24  # an aligned crop takes under 50 KB


class PartType(IntEnum):
    WHOLE = 0
    FIRST = 1
    MIDDLE = 2
    LAST = 3


FINAL_PART_TYPES = (PartType.WHOLE, PartType.LAST)


class DamagedRecordError(OSError):
    """A record cannot be parsed. The other records of its file may be intact."""


class RecordIOSource(Source):
    """A .rec file with its .idx. A record is named `<label>/<key>`; its locator is its offset."""

    location: Path
    is_aligned = True
    is_labeled = True

    def list_files(self, previous: pl.DataFrame | None = None) -> pl.DataFrame:
        listing = build_listing(self._scan_records())
        problems = listing["problem"]
        if len(problems) and not problems.has_nulls():
            raise InputError(
                f"No images in {self.location}, which may not be RecordIO: {problems[0]}."
            )
        return listing

    def open_file(self, path: bytes) -> BinaryIO:
        with self.location.open("rb") as file:
            file.seek(int(path))
            payload = _read_payload(file, MAX_RECORD_BYTES)
        _, image_start = _parse_header(payload, len(payload))
        return io.BytesIO(payload[image_start:])

    def get_change_time(self, path: bytes) -> float:
        return self.location.stat().st_ctime

    def is_available(self) -> bool:
        return self.location.is_file()

    def _scan_records(self) -> Iterator[ListedFile]:
        status = self.location.stat()
        times = status.st_mtime_ns, status.st_ctime_ns
        index = _read_index(self.location.with_suffix(".idx"))
        bytes_to_next_record = pl.col("offset").shift(-1) - pl.col("offset")
        index = index.with_columns(
            max_bytes=pl.min_horizontal(bytes_to_next_record, MAX_RECORD_BYTES)
        )
        with self.location.open("rb", buffering=0) as file:
            for key, offset, max_bytes in index.iter_rows():
                locator = b"%015d" % offset  # zero-padded, so that locators sort by offset
                try:
                    label, image_bytes = _scan_record(file, offset, max_bytes, status.st_size)
                except DamagedRecordError as error:
                    yield ListedFile(str(key), locator, 0, *times, str(error))
                    continue
                if image_bytes:  # a record without one holds the range of a person's keys
                    yield ListedFile(f"{label:.9g}/{key}", locator, image_bytes, *times)


def is_recordio_file(path: Path) -> bool:
    return path.suffix.lower() == ".rec" and path.is_file()


def encode_record(key: int, label: int, image: bytes) -> bytes:
    """Return the bytes of one record of a .rec file."""
    *leading_parts, last_part = _split_payload(HEADER.pack(0, label, key, 0) + image)
    if not leading_parts:
        return _encode_part(PartType.WHOLE, last_part)
    first_part, *middle_parts = leading_parts
    encoded_parts = [
        _encode_part(PartType.FIRST, first_part),
        *(_encode_part(PartType.MIDDLE, part) for part in middle_parts),
        _encode_part(PartType.LAST, last_part),
    ]
    return b"".join(encoded_parts)


def _split_payload(payload: bytes) -> Iterator[bytes]:
    part_start = 0
    for match in re.finditer(re.escape(MAGIC), payload):
        if match.start() % ALIGNMENT_BYTES == 0:
            yield payload[part_start : match.start()]
            part_start = match.end()
    yield payload[part_start:]


def _encode_part(part_type: PartType, part: bytes) -> bytes:
    prefix = PART_PREFIX.pack(MAGIC, part_type << PART_LENGTH_BITS | len(part))
    padding = bytes(-len(part) % ALIGNMENT_BYTES)
    return prefix + part + padding


def _read_index(path: Path) -> pl.DataFrame:
    """Return the columns `key` and `offset`, sorted by offset, with one row for each offset."""
    if not path.exists():
        raise InputError(f"{path} is missing: a .rec file needs its index in the same directory.")
    schema = {"key": pl.UInt64, "offset": pl.UInt64}
    try:
        index = pl.read_csv(path.read_bytes(), has_header=False, separator="\t", schema=schema)
    except pl.exceptions.PolarsError as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{path} must contain lines of key, tab, offset: {cause}") from error
    is_incomplete = pl.col("key").is_null() ^ pl.col("offset").is_null()
    incomplete_lines = index.with_row_index("line", 1).filter(is_incomplete)["line"]
    if len(incomplete_lines):
        raise InputError(f"{path}: line {incomplete_lines[0]} lacks its key or its offset.")
    return index.drop_nulls().unique("offset", keep="first").sort("offset")


def _scan_record(file: BinaryIO, offset: int, max_bytes: int, file_size: int) -> tuple[float, int]:
    """Return the label and the image's size. The image of a one-part record is not read."""
    offset = min(offset, file_size)
    file.seek(offset)
    start = file.read(PART_PREFIX.size + HEADER.size + EXTRA_LABEL.size)
    payload = start[PART_PREFIX.size :]
    # The type of a whole record is 0, and any other type makes this exceed `max_bytes`.
    payload_bytes = int.from_bytes(start[len(MAGIC) : PART_PREFIX.size], "little")
    is_whole = PART_PREFIX.size + payload_bytes <= min(max_bytes, file_size - offset)
    if not (start.startswith(MAGIC) and is_whole):
        file.seek(offset)
        payload = _read_payload(file, max_bytes)
        payload_bytes = len(payload)
    label, image_start = _parse_header(payload[:payload_bytes], payload_bytes)
    return label, payload_bytes - image_start


def _read_payload(file: BinaryIO, max_bytes: int) -> bytes:
    """Read and join the parts of the record at the file's position."""
    parts = []
    remaining_bytes = max_bytes
    while True:
        prefix = file.read(PART_PREFIX.size)
        if len(prefix) < PART_PREFIX.size or not prefix.startswith(MAGIC):
            raise DamagedRecordError("no record starts at the indexed offset")
        _, type_and_length = PART_PREFIX.unpack(prefix)
        part_type, part_length = divmod(type_and_length, 1 << PART_LENGTH_BITS)
        remaining_bytes -= PART_PREFIX.size + part_length
        if remaining_bytes < 0:
            raise DamagedRecordError(
                f"its length of {part_length:,} bytes exceeds the limit or overlaps the next record"
            )
        part = file.read(part_length)
        if len(part) < part_length:
            raise DamagedRecordError("the record is truncated")
        parts.append(part)
        if part_type in FINAL_PART_TYPES:
            return MAGIC.join(parts)
        file.seek(-part_length % ALIGNMENT_BYTES, os.SEEK_CUR)


def _parse_header(payload: bytes, payload_bytes: int) -> tuple[float, int]:
    """Return the label and the image's offset. The first extra label overrides the header's."""
    try:
        extra_label_count, label, _, _ = HEADER.unpack_from(payload)
        if extra_label_count:
            [label] = EXTRA_LABEL.unpack_from(payload, HEADER.size)
    except struct.error as error:
        raise DamagedRecordError("the record has no header") from error
    image_start = HEADER.size + EXTRA_LABEL.size * extra_label_count
    if image_start > payload_bytes or payload_bytes == HEADER.size:
        raise DamagedRecordError("the record ends before its image")
    return label, image_start
