"""Storing each pass's candidate lists, as the patent does, for `explain` and the report."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq

from face_assets.clustering.clusters import NO_CLUSTER
from face_assets.clustering.passes import ClusteringPass
from face_assets.clustering.steps import PassScope
from face_assets.execution.task import Task
from face_assets.schemas import PASS_CANDIDATES, PASS_CLUSTERS, Table
from face_assets.stages.support.assignments import PASS_MEMBERS_FILE_NAME
from face_assets.storage.tables import read_table
from face_assets.utils.arrays import IntArray

COPIED_BATCH_SIZE = 2**18  # rows


class PassRecorder(ExitStack):
    """Writes a directory for each pass. Its files are complete once the context has exited."""

    def __init__(self, task: Task, face_ids: pl.Series) -> None:
        super().__init__()
        self._task = task
        self._face_ids = face_ids
        self._writers: list[_PassWriter] = []
        self.metrics: dict[str, float] = {"passes": 0}

    def record_pass(self, clustering_pass: ClusteringPass, scope: PassScope) -> None:
        self._open_writer(scope.pass_index).append_partition(clustering_pass, scope)
        self.metrics |= {"passes": len(self._writers)} | clustering_pass.describe_thresholds()
        if scope.pass_index == 0:
            self._task.advance_progress(len(scope.rows) / len(self._face_ids))

    def copy_passes(self, previous_directory: Path, previous_rows: IntArray) -> None:
        """Keep a previous output's records of the faces whose `previous_rows` are not negative."""
        for pass_index, directory in enumerate(sorted(previous_directory.glob("pass_*"))):
            self._open_writer(pass_index).copy_records(directory, previous_rows)
        self._task.advance_progress(float((previous_rows >= 0).mean()))

    def _open_writer(self, pass_index: int) -> "_PassWriter":
        if pass_index == len(self._writers):
            directory = self._task.output_directory / f"pass_{pass_index + 1:02}"
            self._writers.append(self.enter_context(_PassWriter(directory, self._face_ids)))
        return self._writers[pass_index]


class _PassWriter(ExitStack):
    """Appends the partitions of one pass, and numbers their clusters consecutively."""

    def __init__(self, directory: Path, face_ids: pl.Series) -> None:
        super().__init__()
        directory.mkdir()
        self._face_ids = face_ids
        self._cluster_count = 0
        self._members = np.full(len(face_ids), NO_CLUSTER, np.int32)
        self.callback(np.save, directory / PASS_MEMBERS_FILE_NAME, self._members)
        self._table_writers = {
            table.name: self.enter_context(
                pq.ParquetWriter(
                    directory / table.file_name,
                    table.create_empty().to_arrow().schema,
                    compression="lz4",
                    use_dictionary=False,
                )
            )
            for table in (PASS_CANDIDATES, PASS_CLUSTERS)
        }

    def append_partition(self, clustering_pass: ClusteringPass, scope: PassScope) -> None:
        members = self._cluster_count + clustering_pass.clusters_before
        self._members[scope.rows] = members
        candidates = clustering_pass.build_candidate_table()
        candidates = candidates.with_columns(pl.col("cluster", "candidate") + self._cluster_count)
        self._append_rows(PASS_CANDIDATES, candidates)

        cluster_indices, first_indices, face_counts = np.unique(
            members, return_index=True, return_counts=True
        )
        first_faces = self._face_ids[scope.rows[first_indices]]
        clusters = {"cluster": cluster_indices, "face_count": face_counts, "face_id": first_faces}
        self._append_rows(PASS_CLUSTERS, pl.DataFrame(clusters))
        self._cluster_count = int(cluster_indices[-1]) + 1

    def copy_records(self, directory: Path, previous_rows: IntArray) -> None:
        """Start with the records of the clusters that are unchanged."""
        previous_members = np.load(directory / PASS_MEMBERS_FILE_NAME)
        self._members[:] = np.where(previous_rows >= 0, previous_members[previous_rows], NO_CLUSTER)
        clusters = read_table(directory / PASS_CLUSTERS.file_name)
        self._cluster_count = int(clusters["cluster"].to_numpy().max(initial=-1)) + 1
        is_kept = np.zeros(self._cluster_count, bool)
        is_kept[self._members[self._members != NO_CLUSTER]] = True
        self._append_rows(PASS_CLUSTERS, clusters.filter(is_kept[clusters["cluster"].to_numpy()]))
        with pq.ParquetFile(directory / PASS_CANDIDATES.file_name) as file:
            for candidates in map(pl.DataFrame, file.iter_batches(COPIED_BATCH_SIZE)):
                is_pair_kept = is_kept[candidates["cluster", "candidate"].to_numpy()].all(axis=1)
                self._append_rows(PASS_CANDIDATES, candidates.filter(is_pair_kept))

    def _append_rows(self, table: Table, rows: pl.DataFrame) -> None:
        self._table_writers[table.name].write_table(table.conform_rows(rows).to_arrow())
