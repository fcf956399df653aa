"""Parquet files with an image column, as Hugging Face's `datasets` and img2dataset write them."""

import io
import json
import struct
import zlib
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from face_assets.sources.containers.base import Container, DamagedContainerError, Member
from face_assets.sources.containers.block_cache import BlockCache
from face_assets.sources.containers.labels import find_label_field, format_label
from face_assets.sources.containers.limits import ExpansionLimit
from face_assets.sources.containers.member_names import MemberNames

PARQUET_SIGNATURE = b"PAR1"
ADDRESS = struct.Struct(">IQI")  # the row group, the row within it, and the CRC. Big-endian sorts
BINARY_COLUMN_NAMES = ("image", "img", "image_bytes", "photo", "jpg", "jpeg", "png", "webp")
IMAGE_FEATURE_TYPES = ("Image", "Value")  # the latter is that of a binary column
SUFFIXES_BY_SIGNATURE = {b"\x89PNG": ".png", b"RIFF": ".webp", b"GIF8": ".gif"}
BATCH_ROWS = 16
READ_BUFFER_BYTES = 2**20  # with it, a row group is streamed page by page

type BatchKey = tuple[int, int]  # the row group, and the batch within it
type ImageBatch = list[bytes | None]


class ParquetImages(Container):
    suffixes = (".parquet",)

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._batches = BlockCache[BatchKey, ImageBatch](_count_bytes)
        self._cursor: Generator[ImageBatch] | None = None
        self._cursor_key = (-1, 0)  # of the batch that the cursor yields next
        self._metadata = None

    def list_members(self) -> Iterator[Member]:
        with self.open_file() as file:
            if file.read(len(PARQUET_SIGNATURE)) != PARQUET_SIGNATURE:
                return
            limit = ExpansionLimit(file.seek(0, io.SEEK_END))
            with _translate_errors("the Parquet file is truncated or damaged"):
                parquet_file = _open_parquet_file(file)
                image_column = _find_image_column(parquet_file.schema_arrow)
            if image_column:
                yield from _list_rows(parquet_file, image_column, limit)

    def open_member(self, address: bytes) -> BinaryIO:
        row_group, row, crc = ADDRESS.unpack(address)
        batch_index, index = divmod(row, BATCH_ROWS)
        images = self._batches.get_block((row_group, batch_index), self._read_batch)
        content = images[index] if index < len(images) else None
        if not content or zlib.crc32(content) != crc:
            raise DamagedContainerError("the row has changed since the last scan")
        return io.BytesIO(content)

    def _read_batch(self, key: BatchKey) -> ImageBatch:
        """A row group can only be read forward, so the cursor stays where the last read ended."""
        row_group, batch_index = key
        cursor, self._cursor = self._cursor, None  # an error discards it
        if cursor is None or self._cursor_key[0] != row_group or self._cursor_key > key:
            cursor, self._cursor_key = self._stream_row_group(row_group), (row_group, 0)
        for _ in range(self._cursor_key[1], batch_index + 1):
            images = next(cursor, [])
        self._cursor, self._cursor_key = cursor, (row_group, batch_index + 1)
        return images

    def _stream_row_group(self, row_group: int) -> Generator[ImageBatch]:
        with self.open_file() as file, _translate_errors("its row group is damaged"):
            parquet_file = _open_parquet_file(file, self._metadata)
            self._metadata = parquet_file.metadata
            column = _find_image_column(parquet_file.schema_arrow)
            for batch in _read_batches(parquet_file, row_group, [column]):
                yield [_parse_image(value)[0] for value in batch[column].to_pylist()]


def _list_rows(parquet_file: Any, image_column: str, limit: ExpansionLimit) -> Iterator[Member]:
    """A row is named by its image's stored path, or else by its index in the file."""
    label_column, class_names = _find_label_column(parquet_file.schema_arrow)
    columns = [image_column, *filter(None, [label_column])]
    names = MemberNames()
    first_row = 0
    declared_bytes = 0
    damaged_row_count = 0
    for row_group in range(parquet_file.num_row_groups):
        metadata = parquet_file.metadata.row_group(row_group)
        declared_bytes += metadata.total_byte_size
        limit.check_byte_count(declared_bytes)
        row_count = 0
        for row, record in enumerate(_read_intact_records(parquet_file, row_group, columns)):
            content, stored_name = _parse_image(record[image_column])
            content = content or b""
            suffix = SUFFIXES_BY_SIGNATURE.get(content[:4], ".jpg")
            name = names.assign_name(stored_name or f"{first_row + row:08}{suffix}")
            problem = limit.add_member(len(content)) if content else "the row holds no image"
            value = record.get(label_column)
            label = format_label(class_names.get(value, value) if isinstance(value, int) else value)
            address = ADDRESS.pack(row_group, row, zlib.crc32(content))
            yield Member(name, address, len(content), problem, label)
            row_count += 1
        first_row += metadata.num_rows
        damaged_row_count += metadata.num_rows - row_count
    if damaged_row_count:
        raise DamagedContainerError(f"{damaged_row_count:,} rows of the Parquet file are damaged")


def _read_intact_records(parquet_file: Any, row_group: int, columns: list[str]) -> Iterator[Any]:
    with suppress(DamagedContainerError), _translate_errors("the row group is damaged"):
        for batch in _read_batches(parquet_file, row_group, columns):
            yield from batch.to_pylist()


def _open_parquet_file(file: BinaryIO, metadata: Any = None) -> Any:
    return pq.ParquetFile(file, metadata=metadata, buffer_size=READ_BUFFER_BYTES, pre_buffer=False)


def _read_batches(parquet_file: Any, row_group: int, columns: list[Any]) -> Iterator[Any]:
    return parquet_file.iter_batches(BATCH_ROWS, [row_group], columns, use_threads=False)


@contextmanager
def _translate_errors(problem: str) -> Iterator[None]:
    """pyarrow raises an `OSError` without `errno` for invalid content."""
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        if getattr(error, "errno", None):
            raise
        raise DamagedContainerError(problem) from error


def _find_image_column(schema: Any) -> str | None:
    """Return the column `image`, or else the first one that holds images."""
    features = _read_features(schema)  # `Audio` and `Video` are stored like `Image`
    names = [
        field.name
        for field in schema
        if _is_image_field(field)
        and features.get(field.name, {}).get("_type", "Image") in IMAGE_FEATURE_TYPES
    ]
    return "image" if "image" in names else next(iter(names), None)


def _is_image_field(field: Any) -> bool:
    binary_types = (pa.binary(), pa.large_binary(), pa.binary_view())
    if pa.types.is_struct(field.type):
        return any(child.name == "bytes" and child.type in binary_types for child in field.type)
    return field.type in binary_types and field.name.lower() in BINARY_COLUMN_NAMES


def _parse_image(value: dict[str, Any] | bytes | None) -> tuple[bytes | None, str | None]:
    """Return the encoded image and its stored path."""
    if isinstance(value, dict):
        path = str(value.get("path") or "")
        if path.startswith("/"):  # on the author's machine, often in a cache directory
            path = "/".join(path.split("/")[-2:])
        return value["bytes"], path
    return value, None


def _find_label_column(schema: Any) -> tuple[str | None, dict[int, str]]:
    """Return the column with a label's name, or else the only `ClassLabel`, and its class names."""
    class_names_by_column: dict[str | None, dict[int, str]] = {
        column: dict(enumerate(feature["names"]))
        for column, feature in _read_features(schema).items()
        if isinstance(feature.get("names"), list)
    }
    column = find_label_field(schema.names)
    if column is None and len(class_names_by_column) == 1:
        [column] = class_names_by_column
    return column, class_names_by_column.get(column, {})


def _read_features(schema: Any) -> dict[str, dict[str, Any]]:
    """Return Hugging Face's description of each column that has one."""
    with suppress(ValueError, LookupError, TypeError, AttributeError):  # no valid metadata
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {name: features[name] for name in schema.names if type(features.get(name)) is dict}
    return {}


def _count_bytes(images: ImageBatch) -> int:
    return sum(map(len, filter(None, images)))
