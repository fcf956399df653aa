"""The manifest in about 45 bytes a row. Its other columns are read on demand."""

import re
import threading
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow.parquet as pq
from polars import col

from face_assets.errors import InputError
from face_assets.schemas import MANIFEST
from face_assets.storage.damage import report_damaged_output
from face_assets.utils.arrays import BoolArray, IntArray

NO_VALUE = -1
BATCH_ROW_COUNT = 65_536
CODED_COLUMNS = ("identity", "dropped", "shard", "source_name")
MEASURE_COLUMNS = ["confidence", "quality", "yaw"]
ARRAY_TYPES = {"head": "i8", "tail": "i8", "confidence": "f4", "quality": "f2", "yaw": "f2"}
ARRAY_TYPES |= {"identity": "i4", "dropped": "i1", "shard": "i4", "source_name": "i2"}
# A face id is two integers: the first 15 digits of its hash, and the other 5 with its number.
FACE_ID_PATTERN = re.compile(r"[0-9a-f]{20}_\d{1,5}")
NUMBER_RANGE = 100_000
ID_HEAD = col("face_id").str.head(15).str.to_integer(base=16)
ID_TAIL = col("face_id").str.slice(15, 5).str.to_integer(base=16) * NUMBER_RANGE + (
    col("face_id").str.slice(21).str.to_integer()
)


class FaceTable:
    """A face's index is its row number in the manifest.

    Attributes:
        values: The distinct values of each of `CODED_COLUMNS`, sorted.
        codes: Each row's position in those, or `NO_VALUE`.
    """

    def __init__(self, manifest_path: Path) -> None:
        self._lock = threading.Lock()
        self._last_match: tuple[pl.Expr, BoolArray] | None = None
        with report_damaged_output(manifest_path):
            self._file = pq.ParquetFile(manifest_path, pre_buffer=False)
            groups = map(self._file.metadata.row_group, range(self._file.num_row_groups))
            self._group_starts = np.cumsum([0, *(group.num_rows for group in groups)])
            arrays, self.values = self._read_arrays()
        self.codes = {name: arrays[name] for name in CODED_COLUMNS}
        self.confidence, self.quality = arrays["confidence"], arrays["quality"]
        self.absolute_yaw = arrays["yaw"]
        self._id_heads, self._id_tails = arrays["head"], arrays["tail"]
        self._id_order = np.argsort(self._id_heads)
        self.is_face = self._id_heads != NO_VALUE
        reason_codes = np.unique(self.codes["dropped"][self.is_face & (self.codes["dropped"] >= 0)])
        self.face_drop_reasons = [self.values["dropped"][code] for code in reason_codes]

    def __len__(self) -> int:
        return len(self.is_face)

    def get_face_id(self, index: int) -> str:
        digits, number = divmod(int(self._id_tails[index]), NUMBER_RANGE)
        return f"{self._id_heads[index]:015x}{digits:05x}_{number}"

    def get_value(self, column: str, index: int) -> str | None:
        code = self.codes[column][index]
        return None if code == NO_VALUE else self.values[column][code]

    def find_codes(self, column: str, values: Iterable[str]) -> list[int]:
        return [
            self.values[column].index(value) for value in values if value in self.values[column]
        ]

    def find_face(self, face_id: str) -> int:
        if (index := self.look_up_face(face_id)) is None:
            raise InputError(f"The dataset has no face {face_id!r}.")
        return index

    def look_up_face(self, face_id: str) -> int | None:
        if FACE_ID_PATTERN.fullmatch(face_id):
            head = int(face_id[:15], 16)
            start, end = self._id_heads.searchsorted([head, head + 1], sorter=self._id_order)
            for index in self._id_order[start:end].tolist():
                if self.get_face_id(index) == face_id:
                    return index
        return None

    def find_shard_faces(self, shard_rows: slice, face_ids: pl.Series) -> IntArray:
        """Return the index of each of `face_ids` among `shard_rows`, or `NO_VALUE`."""
        listed = pl.DataFrame(
            {"head": self._id_heads[shard_rows], "tail": self._id_tails[shard_rows]}
        )
        listed = listed.with_columns(index=pl.int_range(pl.len()) + shard_rows.start)
        requested = face_ids.to_frame("face_id").select(head=ID_HEAD, tail=ID_TAIL)
        matches = requested.join(listed, ["head", "tail"], "left", maintain_order="left")
        return matches["index"].fill_null(NO_VALUE).to_numpy()

    def read_rows(self, indices: Iterable[int], columns: list[str]) -> pl.DataFrame:
        """Return `index` and these columns for the distinct `indices`, in increasing order."""
        rows = np.unique(np.fromiter(indices, int))
        groups = self._group_starts.searchsorted(rows, "right") - 1
        tables = [MANIFEST.create_empty()[columns]]
        for group in np.unique(groups).tolist():
            with self._lock:
                table = self._file.read_row_group(group, columns, use_threads=False)
            offsets = rows[groups == group] - self._group_starts[group]
            tables.append(pl.DataFrame(table)[offsets])
        return pl.concat(tables, how="vertical_relaxed").with_columns(index=rows)

    def read_value(self, index: int, column: str) -> Any:
        """Several times faster than `read_rows`."""
        group = int(self._group_starts.searchsorted(index, "right")) - 1
        with self._lock:
            table = self._file.read_row_group(group, [column], use_threads=False)
        return table[column][int(index - self._group_starts[group])].as_py()

    def match_rows(self, predicate: pl.Expr) -> BoolArray:
        """Return the mask of `predicate`. The last one is cached, since it reads whole columns."""
        if self._last_match is None or not self._last_match[0].meta.eq(predicate):
            batches = self._read_batches(predicate.meta.root_names())
            masks = [batch.select(predicate.fill_null(False)).to_series() for batch in batches]
            self._last_match = predicate, pl.concat(masks).to_numpy()
        return self._last_match[1]

    def _read_batches(self, columns: Iterable[str]) -> Iterator[pl.DataFrame]:
        """An optional column that the file lacks is null."""
        stored_columns = sorted({*columns} & {*self._file.schema_arrow.names})
        null_columns = {name: pl.lit(None, pl.String) for name in {*columns} - {*stored_columns}}
        batch_indices = self._group_starts[:-1] // BATCH_ROW_COUNT
        for _, groups in groupby(range(len(batch_indices)), batch_indices.__getitem__):
            with self._lock:
                table = self._file.read_row_groups(list(groups), stored_columns, use_threads=False)
            yield pl.DataFrame(table).with_columns(**null_columns)

    def _read_arrays(self) -> tuple[dict[str, np.ndarray], dict[str, list[str]]]:
        """Return the arrays of `ARRAY_TYPES`, and the values of the coded columns."""
        categories = {name: pl.Categories.random() for name in CODED_COLUMNS}
        codes = [
            col(name).cast(pl.Categorical(each)).to_physical() for name, each in categories.items()
        ]
        expressions = [
            *(code.cast(pl.Int32).fill_null(NO_VALUE) for code in codes),
            ID_HEAD.fill_null(NO_VALUE).alias("head"),
            ID_TAIL.fill_null(NO_VALUE).alias("tail"),
            col(MEASURE_COLUMNS).abs().fill_null(0),
        ]
        row_count = self._file.metadata.num_rows
        arrays = {name: np.empty(row_count, dtype) for name, dtype in ARRAY_TYPES.items()}
        start = 0
        for batch in self._read_batches(["face_id", *MEASURE_COLUMNS, *CODED_COLUMNS]):
            for column in batch.select(expressions):
                arrays[column.name][start : start + len(batch)] = column.to_numpy()
            start += len(batch)
        values = {}
        for name, each in categories.items():  # the codes are in the order of first appearance
            unsorted = each.to_series()
            values[name] = unsorted.drop_nulls().sort().to_list()
            sorted_codes = np.append(
                unsorted.rank("ordinal").fill_null(0).cast(pl.Int32) - 1, NO_VALUE
            )
            arrays[name] = sorted_codes.astype(ARRAY_TYPES[name])[arrays[name]]
        return arrays, values
