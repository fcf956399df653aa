"""What a partitioned merge or prune stores of each face, so that the next run can reuse it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from face_assets.clustering.neighbor_index import NO_ROW
from face_assets.clustering.steps import ClusterAssignments
from face_assets.storage.tables import read_table
from face_assets.utils.arrays import BoolArray, IntArray

# One row a face, in the order of the stage's assignments. A face is unchanged if both its
# `face_id` and its `fingerprint` are. A duplicate has the `cluster` of its original.
STATE_FILE_NAME = "state.parquet"


@dataclass(frozen=True)
class PreviousState:
    """A stage's previous result. `faces` has a row for each present face, null if it changed."""

    directory: Path
    faces: pl.DataFrame
    removed_faces: pl.DataFrame  # including the previous versions of the changed faces
    present_rows: IntArray  # of each previous face, or NO_ROW

    @classmethod
    def load_state(
        cls, directory: Path | None, face_ids: pl.Series, fingerprints: IntArray
    ) -> Self | None:
        if directory is None or not (directory / STATE_FILE_NAME).exists():
            return None
        state = read_table(directory / STATE_FILE_NAME).with_columns(
            previous_row=pl.int_range(pl.len())
        )
        keys = pl.DataFrame({"face_id": face_ids, "fingerprint": fingerprints})
        faces = keys.join(state, keys.columns, "left", maintain_order="left")
        present_rows = np.full(len(state), NO_ROW)
        is_unchanged = faces["previous_row"].is_not_null()
        present_rows[faces["previous_row"].drop_nulls().to_numpy()] = is_unchanged.arg_true()
        return cls(directory, faces, state.filter(present_rows == NO_ROW), present_rows)

    @property
    def is_changed(self) -> BoolArray:
        return self.faces["previous_row"].is_null().to_numpy()

    def get_column(self, name: str, default: float) -> IntArray:
        return self.faces[name].fill_null(default).to_numpy(writable=True)

    def count_changes(self) -> int:
        """Return the number of faces that were added or removed since the last full run."""
        earlier_count = self.get_column("change_count", 0).max()
        return int(earlier_count + self.is_changed.sum()) + len(self.removed_faces)

    def find_reused_rows(self, is_selected: BoolArray) -> IntArray:
        """Return each face's previous row, or `NO_ROW` if it is selected to be clustered again."""
        return np.where(is_selected, NO_ROW, self.get_column("previous_row", NO_ROW))


def write_state(
    directory: Path,
    face_ids: pl.Series,
    fingerprints: IntArray,
    assignments: ClusterAssignments,
    change_count: int = 0,
) -> None:
    clusters = assignments.inherited_cluster_indices
    columns = {
        "face_id": face_ids,
        "fingerprint": fingerprints,
        "cluster": clusters,
        "original_row": assignments.original_rows,
        "confidence": assignments.confidence,
    }
    if assignments.cluster_buckets is not None:
        columns["bucket"] = assignments.cluster_buckets[clusters]
    state = pl.DataFrame(columns).with_columns(change_count=pl.lit(change_count))
    state.write_parquet(directory / STATE_FILE_NAME, compression="lz4")
