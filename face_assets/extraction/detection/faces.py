"""Detected faces as parallel arrays, and their conversion to a table."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from face_assets.extraction.detection.boxes import compute_sides
from face_assets.schemas import BOX_COLUMNS
from face_assets.utils.arrays import BoolArray, FloatArray, IntArray


@dataclass(frozen=True)
class Faces:
    """Each array has one row a face. Coordinates are in pixels of the upright photo."""

    photo_indices: IntArray
    boxes: FloatArray  # (face_count, 4): x1, y1, x2, y2
    landmarks: FloatArray  # (face_count, 5, 2): the eyes, the nose and the mouth's corners
    scores: FloatArray  # the detector's, from 0 to 1
    scales: FloatArray  # of the tile in which the face was detected
    quarter_turns: IntArray  # of that tile

    def __len__(self) -> int:
        return len(self.photo_indices)

    def __getitem__(self, rows: IntArray | BoolArray | slice) -> "Faces":
        return Faces(*(column[rows] for column in vars(self).values()))

    @property
    def sides(self) -> FloatArray:
        """The side of the square with each box's area, in photo pixels."""
        return compute_sides(self.boxes)

    def select_photos(self, photo_indices: Iterable[int]) -> "Faces":
        return self[np.isin(self.photo_indices, list(photo_indices))]

    def group_by_photo(self) -> dict[int, "Faces"]:
        """Return each photo's faces by descending score, whatever the order of its tiles."""
        order = np.lexsort((self.boxes[:, 0], -self.scores, self.photo_indices))
        photo_indices, group_starts = np.unique(self.photo_indices[order], return_index=True)
        row_groups = np.split(order, group_starts)[1:]
        groups = zip(photo_indices.tolist(), row_groups, strict=True)
        return {photo_index: self[rows] for photo_index, rows in groups}


NO_FACES = Faces(
    photo_indices=np.zeros(0, int),
    boxes=np.zeros((0, 4)),
    landmarks=np.zeros((0, 5, 2)),
    scores=np.zeros(0),
    scales=np.zeros(0),
    quarter_turns=np.zeros(0, int),
)


def concatenate_faces(parts: Iterable[Faces]) -> Faces:
    columns_by_part = [vars(part).values() for part in (NO_FACES, *parts)]
    return Faces(*map(np.concatenate, zip(*columns_by_part, strict=True)))


def build_face_table(faces: Faces) -> pl.DataFrame:
    """Return `photo`, which is the photo index, and the detection columns of `schemas.FACES`."""
    box_columns = dict(zip(BOX_COLUMNS, faces.boxes.astype(np.float32).T, strict=True))
    return pl.DataFrame(
        {
            "photo": faces.photo_indices.astype(np.int32),
            **box_columns,
            "landmarks": pl.Series(faces.landmarks.astype(np.float32)),
            "detector_score": faces.scores.astype(np.float32),
        }
    )
