"""Parquet input and output for the tables that `schemas` declares."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from face_assets.schemas import Table
from face_assets.storage.damage import report_damaged_output


def read_table(path: Path, columns: Sequence[str] | None = None) -> pl.DataFrame:
    """Read a stage's output. Raise `DamagedFileError` if it is missing or cannot be parsed."""
    selected_columns = None if columns is None else list(columns)
    with report_damaged_output(path):
        return pl.read_parquet(path, columns=selected_columns, glob=False)


def write_table(path: Path, table: Table, rows: pl.DataFrame, **parquet_options: Any) -> None:
    """Write the columns of `rows` that `table` declares. The write itself is not atomic."""
    table.conform_rows(rows).write_parquet(path, **parquet_options)
