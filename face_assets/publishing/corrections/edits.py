"""Corrections whose anchors are located in a table of faces, and the constraints they imply."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import polars as pl
from polars import col

from face_assets.publishing.corrections.anchors import RowAnchors
from face_assets.publishing.corrections.parser import FACE_ACTIONS, Correction
from face_assets.schemas import build_face_key, match_face_keys

type FacePair = tuple[int, int]


@dataclass(frozen=True)
class LocatedCorrection:
    """A row with the indices of its anchors. An anchor whose photo is gone has no index."""

    row: Correction
    faces: list[int]
    targets: list[int]
    is_duplicate: bool = False  # whether the user saw the face as a rejected duplicate
    is_identical_copy: bool = False  # then `faces` is its original, which has the same face key


@dataclass
class Constraints:
    """What the user has stated about faces, by their indices."""

    pinned_faces: set[int] = field(default_factory=set)  # only a later row may move them
    dropped_faces: set[int] = field(default_factory=set)
    must_links: set[FacePair] = field(default_factory=set)
    cannot_links: set[FacePair] = field(default_factory=set)

    def add_correction(self, action: str, faces: list[int], targets: list[int]) -> None:
        self.pinned_faces.update(faces, targets)
        if action == "drop":
            self.dropped_faces.update(faces)
        elif action in FACE_ACTIONS and action != "reject":
            self.dropped_faces.difference_update(faces)
        if faces and targets:
            links = self.must_links if action in ("move", "merge") else self.cannot_links
            links.add((faces[0], targets[0]))

    def copy(self) -> "Constraints":
        return Constraints(*(values.copy() for values in vars(self).values()))

    def find_differences(self, other: "Constraints") -> set[int]:
        """Return the faces about which the two state something different."""
        links = (self.must_links ^ other.must_links) | (self.cannot_links ^ other.cannot_links)
        faces = (self.pinned_faces ^ other.pinned_faces) | (
            self.dropped_faces ^ other.dropped_faces
        )
        return faces.union(*links)


def locate_corrections(
    corrections: Sequence[Correction], anchors: Sequence[RowAnchors], faces: pl.LazyFrame
) -> tuple[list[LocatedCorrection], dict[int, int]]:
    """Return the located rows, and the index of the original of each anchor that is a duplicate.

    Args:
        faces: `index`, `face_id`, `sha256` and `duplicate_of`.
    """
    keys = [key for row in anchors for key in (*row.face_keys, *row.target_keys)]
    if not keys:
        faces = faces.clear()
    indexed_faces = faces.select("index", "face_id", "duplicate_of", "sha256")
    matches = (
        indexed_faces.filter(match_face_keys("sha256", keys))  # cheaper than building every key
        .with_columns(key=build_face_key())
        .filter(col("key").is_in(keys))
        .collect(engine="streaming")
        .sort(col("duplicate_of").is_not_null(), "index")
    )
    repeated_keys = set(matches.filter(col("key").is_duplicated())["key"])
    matches = matches.unique("key", keep="first")
    index_by_key = dict(matches["key", "index"].rows())

    duplicates = matches.drop_nulls("duplicate_of")
    original_indices = {}
    if len(duplicates):
        is_original = col("face_id").is_in(duplicates["duplicate_of"].implode())
        originals = indexed_faces.filter(is_original).select(
            duplicate_of="face_id", original="index"
        )
        pairs = duplicates.join(originals.collect(engine="streaming"), "duplicate_of")
        original_indices = dict(pairs["index", "original"].rows())

    located = []
    for correction, row in zip(corrections, anchors, strict=True):
        face_indices, target_indices = (
            [index_by_key[key] for key in row_keys if key in index_by_key]
            for row_keys in (row.face_keys, row.target_keys)
        )
        is_identical_copy = (
            row.is_duplicate
            and not repeated_keys.isdisjoint(row.face_keys)
            and original_indices.keys().isdisjoint(face_indices)
        )
        located.append(
            LocatedCorrection(
                correction, face_indices, target_indices, row.is_duplicate, is_identical_copy
            )
        )
    return located, original_indices
