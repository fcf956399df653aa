"""The file that holds a shard's crops, which is read a row group at a time."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq

from face_assets.schemas import CROPS
from face_assets.storage.damage import report_damaged_output

ROW_GROUP_LENGTH = 256  # about 1.5 MB


def write_crop_file(path: Path, crops: pl.DataFrame) -> None:
    table = CROPS.conform_rows(crops).to_arrow()
    options = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    pq.write_table(table, path, ROW_GROUP_LENGTH, **options)


def read_crop_file(path: Path, face_ids: pl.Series) -> Iterator[pl.DataFrame]:
    """Yield these faces' CROPS rows in stored order, reading only the row groups that hold any."""
    with report_damaged_output(path), pq.ParquetFile(path) as file:
        stored_ids = pl.DataFrame(file.read(["face_id"]))["face_id"]
        is_requested = stored_ids.is_in(face_ids.implode())
        start_row = 0
        for group_index in range(file.num_row_groups):
            mask = is_requested.slice(start_row, file.metadata.row_group(group_index).num_rows)
            if mask.any():
                yield pl.DataFrame(file.read_row_group(group_index)).filter(mask)
            start_row += len(mask)


def rebatch_crops(tables: Iterator[pl.DataFrame], batch_size: int) -> Iterator[pl.DataFrame]:
    """Yield the same rows in full batches, and then the remainder."""
    pending = CROPS.create_empty()
    for table in tables:
        pending = pl.concat([pending, table])
        while len(pending) >= batch_size:
            yield pending[:batch_size]
            pending = pending[batch_size:]
    if len(pending):
        yield pending
