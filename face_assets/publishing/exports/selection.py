"""Selecting the faces of an export, and numbering their classes."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import polars as pl
from more_itertools import flatten
from polars import col

from face_assets.publishing.exports.destinations import ExportDirectory
from face_assets.utils.arrays import FloatArray
from face_assets.utils.progress import track_progress

TRAIN_SPLIT = "train"
VALIDATION_SPLIT = "validation"


class ExportImage(NamedTuple):
    face: dict[str, Any]  # its row of the table that the `ImageReader` was given
    file_name: str
    data: bytes


type ImageReader = Callable[[pl.DataFrame], Iterable[ExportImage]]
type EmbeddingReader = Callable[[dict[str, Any]], FloatArray]  # takes a face's row


class ExportJob(NamedTuple):
    """What a format's writer is given."""

    directory: ExportDirectory
    faces: pl.LazyFrame  # with `face_id`, `identity`, `split` and `class`
    identities: pl.DataFrame  # with `identity`, `split`, `class` and `face_count`
    read_images: ImageReader
    validation_fraction: float
    crop_size: int
    read_embedding: EmbeddingReader | None
    batch_length: int  # of the rows of `faces` that are in memory at a time

    def iterate_splits(self) -> Iterator[tuple[str, Iterator[ExportImage]]]:
        """Yield each split's name and images. Ids are hashes, so their order is a shuffle."""
        for (split,), identities in self.identities.sort("split").group_by(
            "split", maintain_order=True
        ):
            face_count = int(identities["face_count"].sum())
            batch_count = math.ceil(face_count / self.batch_length)
            batches = _collect_in_id_order(self.faces.filter(split=split), batch_count)
            images = flatten(map(self.read_images, batches))
            yield split, track_progress(images, f"export {split}", face_count, " faces")


def count_faces(faces: pl.LazyFrame, max_faces: int | None) -> pl.DataFrame:
    """Return each `identity` with its `total_count`, and the `face_count` to export.

    With `max_faces`, the faces up to `last_face_id` are exported. Face ids are hashes, so the first
    ids are a uniform sample, which retains difficult faces.
    """
    columns = {"total_count": pl.len()}
    if max_faces:
        columns["last_face_id"] = col("face_id").sort().head(max_faces).last()
    counts = faces.group_by("identity").agg(**columns).collect(engine="streaming")
    return counts.with_columns(face_count=col("total_count").clip(0, max_faces))


def assign_class_indices(identities: pl.DataFrame) -> pl.DataFrame:
    """Number each split's identities from 0 in name order, as torchvision's ImageFolder does."""
    class_index = col("identity").rank("dense").over("split") - 1
    return identities.with_columns(class_index.alias("class"))


def select_faces(faces: pl.LazyFrame, identities: pl.DataFrame) -> pl.LazyFrame:
    """Return the faces to export of `identities`, with their `split` and `class`."""
    faces = faces.join(identities.lazy().drop("total_count", "face_count"), "identity")
    if "last_face_id" not in identities.columns:
        return faces
    return faces.filter(col("face_id") <= col("last_face_id")).drop("last_face_id")


def _collect_in_id_order(faces: pl.LazyFrame, batch_count: int) -> Iterator[pl.DataFrame]:
    """Each batch is one scan for a range of the hexadecimal ids."""
    bounds = [f"{index * 16**8 // batch_count:08x}" for index in range(1, batch_count)]
    for start, end in pairwise(["", *bounds, "~"]):
        is_in_range = (col("face_id") >= start) & (col("face_id") < end)
        yield faces.filter(is_in_range).collect(engine="streaming").sort("face_id")
