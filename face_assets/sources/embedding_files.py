"""Reading precomputed embeddings in blocks, and their true labels, from files or from arrays."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import ArrayLike, NDArray

from face_assets.errors import InputError
from face_assets.sources.validation import require_file
from face_assets.utils.arrays import FloatArray, compute_row_dot_products, split_into_slices
from face_assets.utils.threads import map_in_threads

PARQUET_SUFFIXES = (".parquet", ".pq")
PARQUET_BUFFER_BYTES = 2**20
DIMENSION_SAMPLE_ROWS = 101  # the median length of this many lists is a column's embedding_dim
BLOCKS_PER_MAPPING = 64  # a file is then mapped again, which releases the pages that were read
RAW_DTYPE = np.dtype("<f4")
NUMERIC_KINDS = "fiu"
# NumPy raises ValueError for ragged lists. torch raises the others for some kinds of tensors.
ARRAY_CONVERSION_ERRORS = (ValueError, TypeError, RuntimeError)


@dataclass(frozen=True)
class EmbeddingReader:
    name: str  # for error messages
    row_count: int
    embedding_dim: int
    read_stored_blocks: Callable[[int], Iterator[NDArray[Any]]]  # takes the rows per block

    def read_normalized_blocks(self, block_row_count: int) -> Iterator[FloatArray]:
        """Yield L2-normalized float32 copies. Raise `InputError` at a zero or non-finite row."""

        def normalize_block(item: tuple[int, NDArray[Any]]) -> FloatArray:
            start, stored_block = item
            block = np.asarray(stored_block, np.float32, order="C")
            norms = np.sqrt(compute_row_dot_products(block, block))
            invalid_rows = np.flatnonzero(~np.isfinite(norms) | (norms == 0))
            if len(invalid_rows):
                row = invalid_rows[0]
                problem = "is all zeros" if norms[row] == 0 else "holds NaN or infinity"
                raise _build_row_error(self.name, start + row, f"{problem}: remove that row.")
            return block / norms[:, None]

        def enumerate_blocks() -> Iterator[tuple[int, NDArray[Any]]]:
            start = 0
            for stored_block in self.read_stored_blocks(block_row_count):
                yield start, stored_block
                start += len(stored_block)

        return map_in_threads(normalize_block, enumerate_blocks())


def open_embedding_file(
    path: Path, embedding_dim: int | None = None, column: str | None = None
) -> EmbeddingReader:
    """Open a .npy array, a Parquet column of lists, or a .bin file of raw float32 rows."""
    require_file(path, "a .npy, .parquet or .bin file")
    suffix = path.suffix.lower()
    if suffix not in PARQUET_SUFFIXES:
        _reject_column(str(path), column)
    try:
        if suffix == ".npy":
            reader = _create_array_reader(str(path), lambda: np.lib.format.open_memmap(path, "r"))
        elif suffix == ".bin":
            reader = _open_raw_file(path, embedding_dim)
        elif suffix in PARQUET_SUFFIXES:
            reader = _open_parquet_file(path, column)
        else:
            raise InputError(f"{path} is not a .npy, .parquet or .bin file.")
    except (ValueError, pa.ArrowException) as error:
        raise InputError(f"{path} is not a complete table of numbers: {error}") from error
    _check_embedding_dim(reader, embedding_dim)
    return reader


def open_embedding_array(
    embeddings: ArrayLike, embedding_dim: int | None = None, column: str | None = None
) -> EmbeddingReader:
    """Wrap an array of shape (row_count, embedding_dim), which is never modified."""
    name = "embeddings"
    _reject_column(name, column)
    try:
        array = np.asarray(embeddings)
    except ARRAY_CONVERSION_ERRORS as error:
        raise InputError(f"{name} cannot be converted to a rectangular array: {error}") from error
    if array.shape == (0,):  # an empty list has no second axis
        array = np.zeros((0, 1))
    reader = _create_array_reader(name, lambda: array)
    _check_embedding_dim(reader, embedding_dim)
    return reader


def read_true_labels(true_labels: Path | ArrayLike, row_count: int) -> pl.Series:
    """Return one label a row, from an array, a .npy file, or a text file with one label a line."""
    if isinstance(true_labels, Path):
        name = str(true_labels)
        labels = _read_label_file(true_labels)
    else:
        name = "true_labels"
        try:
            labels = pl.Series(np.asarray(true_labels).ravel().tolist())
        except ARRAY_CONVERSION_ERRORS as error:
            raise InputError(f"{name} must hold either numbers or strings: {error}") from error
    if len(labels) != row_count:
        raise InputError(
            f"{name} has {len(labels):,} labels for {row_count:,} embeddings: give one a row."
        )
    return labels


def _read_label_file(path: Path) -> pl.Series:
    try:
        if path.suffix.lower() == ".npy":
            return pl.Series(np.load(path).ravel())
        lines = path.read_text("utf-8-sig").rstrip().splitlines()
    except OSError as error:
        raise InputError(f"The labels in {path} cannot be read: {error.strerror}.") from error
    except (ValueError, EOFError) as error:
        raise InputError(f"{path} is not a .npy array or UTF-8 text: {error}") from error
    labels = pl.Series(lines, dtype=pl.String).str.strip_chars()
    empty_lines = (labels == "").arg_true()
    if len(empty_lines):
        raise InputError(f"{path}: line {empty_lines[0] + 1} is empty. Give one label a line.")
    return labels


def _create_array_reader(name: str, open_array: Callable[[], NDArray[Any]]) -> EmbeddingReader:
    array = open_array()
    if array.ndim != 2 or array.dtype.kind not in NUMERIC_KINDS:
        raise InputError(
            f"{name} must hold one row of numbers a face, "
            f"but has shape {array.shape} and type {array.dtype}."
        )
    row_count, embedding_dim = array.shape

    def read_blocks(block_row_count: int) -> Iterator[NDArray[Any]]:
        for mapped_rows in split_into_slices(row_count, BLOCKS_PER_MAPPING * block_row_count):
            mapped = open_array()[mapped_rows]
            yield from (mapped[rows] for rows in split_into_slices(len(mapped), block_row_count))

    return EmbeddingReader(name, row_count, embedding_dim, read_blocks)


def _open_raw_file(path: Path, embedding_dim: int | None) -> EmbeddingReader:
    if not embedding_dim or embedding_dim < 0:
        raise InputError(
            f"{path} does not record the embeddings' dimension: "
            "give a positive embedding_dim (--width)."
        )
    row_count, extra_byte_count = divmod(path.stat().st_size, RAW_DTYPE.itemsize * embedding_dim)
    if extra_byte_count:
        problem = f"is truncated. Check embedding_dim={embedding_dim} (--width)."
        raise _build_row_error(str(path), row_count, problem)
    if not row_count:  # an empty file cannot be mapped
        return _create_array_reader(str(path), lambda: np.zeros((0, embedding_dim)))
    shape = (row_count, embedding_dim)
    return _create_array_reader(str(path), lambda: np.memmap(path, RAW_DTYPE, "r", shape=shape))


def _open_parquet_file(path: Path, requested_column: str | None) -> EmbeddingReader:
    column = _find_list_column(path, requested_column)

    def read_batches(batch_size: int) -> Iterator[pa.Array]:
        with pq.ParquetFile(path, buffer_size=PARQUET_BUFFER_BYTES, pre_buffer=False) as file:
            yield from (batch[0] for batch in file.iter_batches(batch_size, columns=[column]))

    embedding_dim = 1
    if first_batch := next(read_batches(DIMENSION_SAMPLE_ROWS), None):
        embedding_dim = int(np.median(pc.list_value_length(first_batch).fill_null(0)))
        values = pc.list_flatten(first_batch).to_numpy(zero_copy_only=False)
        if values.dtype.kind not in NUMERIC_KINDS:
            raise InputError(f"{path}: the column {column} does not hold numbers.")

    def read_blocks(block_row_count: int) -> Iterator[NDArray[Any]]:
        start = 0
        for batch in read_batches(block_row_count):
            lengths = pc.list_value_length(batch).fill_null(0).to_numpy()
            invalid_rows = np.flatnonzero(lengths != embedding_dim)
            if len(invalid_rows):
                row = invalid_rows[0]
                problem = f"has {lengths[row]} numbers, where the others have {embedding_dim}."
                raise _build_row_error(str(path), start + row, problem)
            start += len(batch)
            yield batch.flatten().to_numpy(zero_copy_only=False).reshape(len(batch), embedding_dim)

    return EmbeddingReader(str(path), pq.read_metadata(path).num_rows, embedding_dim, read_blocks)


def _find_list_column(path: Path, requested_column: str | None) -> str:
    list_types = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
    columns = [
        field.name
        for field in pq.read_schema(path)
        if isinstance(field.type, list_types) and requested_column in (None, field.name)
    ]
    if len(columns) == 1:
        return columns[0]
    no_match = f"none named {requested_column}" if requested_column else "none"
    raise InputError(
        f"{path} needs one column of lists (it has {', '.join(columns) or no_match}): "
        "name it with column (--column)."
    )


def _reject_column(name: str, column: str | None) -> None:
    if column:
        raise InputError(
            f"column={column!r} (--column) has no effect: {name} is not a Parquet file."
        )


def _check_embedding_dim(reader: EmbeddingReader, expected_dim: int | None) -> None:
    if expected_dim and reader.row_count and expected_dim != reader.embedding_dim:
        raise InputError(
            f"{reader.name} has {reader.embedding_dim} numbers a row, but "
            f"embedding_dim={expected_dim} (--width): correct or omit that value."
        )


def _build_row_error(name: str, row: int, problem: str) -> InputError:
    return InputError(f"{name}: row {row} (counting from 0) {problem}")
