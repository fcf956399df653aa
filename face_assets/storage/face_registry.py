"""Every face that a dataset has listed, including those whose photos have since been removed.

A face id ends in a number within its photo. The registry maps that number to a box, so that
another detector gives the same face the same id.
"""

from pathlib import Path

import numpy as np
import polars as pl

from face_assets.schemas import BOX_COLUMNS, FACE_REGISTRY, hash_face_key, parse_face_number
from face_assets.storage.atomic import write_atomically
from face_assets.storage.damage import report_damaged_registry
from face_assets.storage.tables import write_table
from face_assets.utils.arrays import FloatArray, IntArray

MIN_MATCH_IOU = 0.4  # the detector's NMS threshold: no two faces of a photo overlap more
DELETION_LOSS = "only the faces of the current dataset keep their ids"
RECORDED_SUFFIX = "_recorded"


class FaceRegistry:
    """A `schemas.FACE_REGISTRY` on disk."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def scan_faces(self) -> pl.LazyFrame:
        if not self.path.exists():
            return FACE_REGISTRY.create_empty().lazy()
        faces = pl.scan_parquet(self.path, glob=False).select(list(FACE_REGISTRY.columns))
        with report_damaged_registry(self.path, DELETION_LOSS):
            faces.collect_schema()
        return faces

    def read_faces(self, predicate: pl.Expr | bool = True) -> pl.DataFrame:
        with report_damaged_registry(self.path, DELETION_LOSS):
            return self.scan_faces().filter(predicate).collect(engine="streaming")

    def write_faces(self, faces: pl.DataFrame) -> None:
        with write_atomically(self.path) as partial_path:
            write_table(partial_path, FACE_REGISTRY, faces)

    def update_faces(self, manifest: pl.LazyFrame) -> None:
        """Record the manifest's faces, and keep the recorded faces that it lacks."""
        current_faces = manifest.select(list(FACE_REGISTRY.columns)).drop_nulls("face_id")
        current_keys = current_faces.select(key=hash_face_key())
        recorded_faces = self.scan_faces().with_columns(key=hash_face_key())
        absent_faces = recorded_faces.join(current_keys, "key", "anti").drop("key")
        with report_damaged_registry(self.path, DELETION_LOSS):
            absent_faces = absent_faces.collect(engine="streaming").lazy()
        with write_atomically(self.path) as partial_path:
            pl.concat([current_faces, absent_faces]).sink_parquet(partial_path)

    def assign_face_numbers(
        self, photo_hashes: pl.Series, photo_indices: IntArray, boxes: FloatArray
    ) -> IntArray:
        """Return each face's number: that of the recorded face at its position, or an unused one.

        Args:
            photo_hashes: The SHA-256 of each face's photo, shape (face_count,).
            photo_indices: Distinguishes exact copies of a photo, shape (face_count,).
            boxes: Clipped to the photo, shape (face_count, 4).
        """
        faces = pl.DataFrame(boxes.astype(np.float32), BOX_COLUMNS, orient="row")
        faces = faces.with_columns(sha256=photo_hashes, photo_index=photo_indices)
        faces = faces.with_row_index("face_index")
        recorded_faces = self.read_faces(pl.col("sha256").is_in(photo_hashes.implode()))
        recorded_faces = recorded_faces.select("sha256", parse_face_number(), *BOX_COLUMNS)
        max_numbers = recorded_faces.group_by("sha256").agg(max_number=pl.col("number").max())

        faces = faces.join(_match_faces(faces, recorded_faces), "face_index", "left")
        faces = faces.join(max_numbers, "sha256", "left").sort("face_index")
        new_face_rank = pl.col("number").is_null().cum_sum().over("photo_index")
        unused_number = pl.col("max_number").fill_null(-1) + new_face_rank
        return faces.select(pl.col("number").fill_null(unused_number)).to_series().to_numpy()


def compute_box_area(suffix: str = "") -> pl.Expr:
    """Return the area of the box in the columns `x1<suffix>` to `y2<suffix>`."""
    left, top, right, bottom = (pl.col(name + suffix) for name in BOX_COLUMNS)
    return (right - left) * (bottom - top)


def _match_faces(faces: pl.DataFrame, recorded_faces: pl.DataFrame) -> pl.DataFrame:
    """Return pairs of `face_index` and `number`, one to one within a photo, by descending IoU."""
    return (
        faces.join(recorded_faces, "sha256", suffix=RECORDED_SUFFIX)
        .with_columns(iou=_compute_iou())
        .filter(pl.col("iou") >= MIN_MATCH_IOU)
        .sort("iou", "face_index", "number", descending=[True, False, False])
        .filter(pl.col("face_index").is_first_distinct())
        .filter(pl.struct("photo_index", "number").is_first_distinct())
        .select("face_index", "number")
    )


def _compute_iou() -> pl.Expr:
    """Return the intersection over union of each row's box and its recorded box."""

    def compute_overlap(start_column: str, end_column: str) -> pl.Expr:
        start = pl.max_horizontal(start_column, start_column + RECORDED_SUFFIX)
        end = pl.min_horizontal(end_column, end_column + RECORDED_SUFFIX)
        return (end - start).clip(0)

    intersection = compute_overlap("x1", "x2") * compute_overlap("y1", "y2")
    union = compute_box_area() + compute_box_area(RECORDED_SUFFIX) - intersection
    return (intersection / union).fill_nan(0)
