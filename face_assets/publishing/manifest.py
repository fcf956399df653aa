"""Writing the crops and the manifest: a row for each face, and for each file without one."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq
from more_itertools import consume, flatten
from polars import col

from face_assets.config import CropLayout
from face_assets.publishing.file_names import FACES_DIRECTORY, MANIFEST_FILE
from face_assets.publishing.published_crops import build_crop_path, write_shard_crops
from face_assets.schemas import MANIFEST, POSE_COLUMNS, parse_timestamp
from face_assets.sources.combined import parse_source_name
from face_assets.utils.threads import TaskMapper, map_in_threads

# Manifest rows to batches of their `face_id` and `jpeg`.
type CropReader = Callable[[pl.DataFrame], Iterable[pl.DataFrame]]


@dataclass(frozen=True)
class ShardTables:
    name: str
    faces: pl.DataFrame
    files_without_faces: pl.DataFrame
    quality: pl.DataFrame
    file_labels: pl.DataFrame  # the `claimed_name` of each `source` that has one
    source_names: list[str]  # of the project


def write_faces(
    output_directory: Path,
    previous_directory: Path,
    shards: Iterable[ShardTables],
    assigned_faces: pl.DataFrame,
    read_crops: CropReader,
    crop_layout: CropLayout = "files",
    map_tasks: TaskMapper = map_in_threads,
) -> None:
    """Write the manifest and the crops, one shard at a time.

    Args:
        previous_directory: The dataset that this one replaces. Unchanged crops are hard-linked.
        assigned_faces: `IdentityAssignment.faces`.
    """
    (output_directory / FACES_DIRECTORY).mkdir()
    faces_by_shard = assigned_faces.partition_by("shard", as_dict=True)
    arrow_schema = MANIFEST.create_empty().to_arrow().schema

    def write_rows(writer: pq.ParquetWriter) -> Iterator[pl.DataFrame]:
        for shard in shards:
            shard_faces = faces_by_shard.pop((shard.name,), assigned_faces.clear())
            rows = build_manifest_rows(shard, shard_faces, crop_layout)
            writer.write_table(rows.to_arrow())
            if len(kept_faces := rows["shard", "face_id", "crop"].drop_nulls()):
                yield kept_faces

    write_crops = partial(_write_crops, output_directory, previous_directory, read_crops)
    manifest_path = output_directory / MANIFEST_FILE
    with pq.ParquetWriter(manifest_path, arrow_schema, compression="zstd") as writer:
        consume(map_tasks(write_crops, write_rows(writer)))


def build_manifest_rows(
    shard: ShardTables,
    assigned_faces: pl.DataFrame,
    crop_layout: CropLayout = "files",
) -> pl.DataFrame:
    quality = shard.quality.select("face_id", "quality", *POSE_COLUMNS)
    outcomes = assigned_faces.select(
        "face_id", "identity", "dropped", "duplicate_of", "confidence", "cleaner_score"
    )
    face_rows = (
        shard.faces.join(quality, "face_id", "left")
        .join(outcomes, "face_id", "left")
        .with_columns(
            col("x1", "x2").clip(0, col("width")),
            col("y1", "y2").clip(0, col("height")),
            col("landmarks").cast(MANIFEST.schema["landmarks"]),
            build_crop_path(crop_layout, shard.name),
        )
    )
    rows = pl.concat([face_rows, shard.files_without_faces], how="diagonal_relaxed").with_columns(
        parse_timestamp(),
        parse_source_name(shard.source_names),
        shard=pl.lit(shard.name),
        photo_width="width",
        photo_height="height",
    )
    rows = rows.join(shard.file_labels, "source", "left")
    return MANIFEST.conform_rows(rows).sort(MANIFEST.key)


def _write_crops(
    output_directory: Path, previous_directory: Path, read_crops: CropReader, faces: pl.DataFrame
) -> None:
    batches = (batch.join(faces, "face_id", maintain_order="left") for batch in read_crops(faces))
    crops = flatten(zip(batch["crop"], batch["jpeg"], strict=True) for batch in batches)
    write_shard_crops(output_directory, previous_directory, faces["crop"], crops)
