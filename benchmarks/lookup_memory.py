"""The time and peak memory of `explain`, and of `forget` up to its reclustering, by project size.

usage: lookup_memory.py PROJECT ROW_COUNT [ROW_COUNT ...]

Copies of a cleaned project get that many more rows in their manifest, face registry and file index.
The rows repeat the project's own under new names. The stages' outputs, which both commands read
one shard at a time, do not grow.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq
from commands import COMMAND_PREFIX, measure_command

from face_assets.storage.layout import ProjectLayout

BATCH_ROWS = 2**16
FACES_PER_IDENTITY = 20
FORGET_CODE = """
import pathlib, sys
from face_assets.operations.erasure.requests import forget_photo
from face_assets.storage.project_store import ProjectStore
forget_photo(ProjectStore(pathlib.Path(sys.argv[1])), sys.argv[2])
"""


def append_rows(path, row_count):
    rows = pl.read_parquet(path)
    metadata = pq.read_metadata(path).metadata
    schema = rows.to_arrow().schema.with_metadata(metadata)
    with pq.ParquetWriter(path, schema, compression="zstd") as writer:
        writer.write_table(rows.to_arrow())
        for start in range(0, row_count, BATCH_ROWS):
            index = pl.row_index().cast(pl.Int64) + start
            digits = index.hash().cast(pl.String).str.zfill(20)
            new_values = {
                "source": pl.format("more/{}.jpg", digits),
                "path": pl.format("more/{}.jpg", digits).cast(pl.Binary),
                "face_id": digits + "_0",
                "sha256": digits.str.pad_end(64, "0"),
                "identity": pl.format("more_{}", index // FACES_PER_IDENTITY),
                "duplicate_of": pl.lit(None, pl.String),
            }
            batch = rows.sample(min(BATCH_ROWS, row_count - start), with_replacement=True, seed=0)
            batch = batch.with_columns(**new_values).select(rows.columns)
            if "path" in rows.columns:  # in the file index, the rows are in no existing shard
                batch = batch.with_columns(pl.col("shard") + len(rows))
            writer.write_table(batch.to_arrow())


def main(project, *row_counts):
    for row_count in map(int, row_counts):
        with tempfile.TemporaryDirectory() as directory:
            layout = ProjectLayout(shutil.copytree(project, Path(directory, "project")))
            photo = pl.read_parquet(layout.manifest_path).drop_nulls("identity")["source"][0]
            for path in (layout.manifest_path, layout.face_registry_path, layout.file_index_path):
                append_rows(path, row_count)
            explain = measure_command([*COMMAND_PREFIX, "explain", layout.root, photo])
            forget = measure_command([sys.executable, "-c", FORGET_CODE, layout.root, photo])
            print(f"{row_count:>12,} rows: explain {explain}; forget {forget}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
