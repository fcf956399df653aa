"""Storing and reading the result of a stage that clusters all shards at once."""

from pathlib import Path

import polars as pl
from polars import col

from face_assets.clustering.clusters import NO_CLUSTER
from face_assets.clustering.partitioned.workspace import Workspace
from face_assets.clustering.steps import ClusterAssignments
from face_assets.config import ClusteringSettings
from face_assets.execution.output import ALL_SHARDS, StageOutput
from face_assets.execution.task import Task
from face_assets.schemas import ASSIGNMENTS, DropReason, Table
from face_assets.stages.support.embedding_output import EmbeddedFaces, EmbeddingOutput
from face_assets.storage.stage_records import StageReport, count_drops
from face_assets.storage.tables import write_table
from face_assets.utils.arrays import IntArray
from face_assets.utils.memory import resolve_memory_limit

# Each face's cluster before a pass, by the face's index in the stage's assignments.
PASS_MEMBERS_FILE_NAME = "members.npy"


class AssignmentOutput(StageOutput):
    """ASSIGNMENTS as one file a shard, and a directory for each pass of merge or prune."""

    def get_table_path(self, table: Table, shard: str = ALL_SHARDS) -> Path:
        if table is ASSIGNMENTS:
            return self.directory / f"{shard}.parquet"
        return super().get_table_path(table)

    def read_report(self, shard: str = ALL_SHARDS) -> StageReport:
        report = super().read_report()
        if shard == ALL_SHARDS:
            return report
        shard_report = summarize_assignments(self.read_table(ASSIGNMENTS, shard))
        counts = shard_report.counts | {"clusters_in_all_shards": report.counts["clusters"]}
        return report.model_copy(update={"counts": counts, "drops": shard_report.drops})

    def read_assignments(self) -> pl.DataFrame:
        return pl.concat(self.read_table(ASSIGNMENTS, shard) for shard in self.shards)

    def load_cluster_assignments(self, embedded: EmbeddedFaces) -> ClusterAssignments:
        table = embedded.join_table(self.read_assignments())
        return ClusterAssignments(
            cluster_indices=table["cluster"].fill_null(NO_CLUSTER).to_numpy(),
            original_rows=find_face_rows(table, pl.coalesce("duplicate_of", "face_id")),
            confidence=table["confidence"].fill_null(0).to_numpy(),
        )

    def list_pass_directories(self) -> list[Path]:
        return sorted(self.directory.glob("pass_*"))


def find_face_rows(faces: pl.DataFrame, face_ids: pl.Expr) -> IntArray:
    """Return the row of `faces` that each of `face_ids` refers to."""
    rows_by_id = faces.select("face_id", row=pl.int_range(pl.len()))
    references = faces.select(face_id=face_ids)
    rows = references.join(rows_by_id, "face_id", "left", maintain_order="left")["row"]
    return rows.to_numpy(writable=True)


def build_assignment_table(face_ids: pl.Series, assignments: ClusterAssignments) -> pl.DataFrame:
    table = pl.DataFrame(
        {
            "face_id": face_ids,
            "cluster": assignments.cluster_indices,
            "confidence": assignments.confidence,
            "duplicate_of": face_ids.gather(assignments.original_rows),
        }
    )
    has_cluster = col("cluster") != NO_CLUSTER
    is_duplicate = col("duplicate_of") != col("face_id")
    return table.with_columns(
        pl.when(has_cluster).then(col("cluster", "confidence")),
        pl.when(is_duplicate).then("duplicate_of"),
        cleaner_score=None,
        dropped=pl.when(is_duplicate)
        .then(pl.lit(DropReason.DUPLICATE.value))
        .when(~has_cluster)
        .then(pl.lit(DropReason.AMBIGUOUS.value)),
    )


def write_assignments(
    task: Task, embeddings: EmbeddingOutput, assignments: pl.DataFrame, metrics: dict[str, float]
) -> StageReport:
    tables = embeddings.all_faces.join_table(assignments).partition_by("shard", as_dict=True)
    for shard in embeddings.shards:
        rows = tables.get((shard,), ASSIGNMENTS.create_empty())
        write_table(task.output_directory / f"{shard}.parquet", ASSIGNMENTS, rows)
    return summarize_assignments(assignments).model_copy(update={"metrics": metrics})


def summarize_assignments(assignments: pl.DataFrame) -> StageReport:
    clusters = assignments["cluster"].drop_nulls()
    counts = {"faces": len(clusters), "clusters": clusters.n_unique()}
    return StageReport(counts=counts, drops=count_drops(assignments["dropped"]))


def create_workspace(task: Task, settings: ClusteringSettings) -> Workspace:
    """Temporary files go into the unfinished output, which `forget` removes after a crash."""
    memory_limit = resolve_memory_limit(settings.memory_limit)
    return Workspace(
        task.output_directory,
        memory_limit,
        task.map_tasks,
        task.map_cpu_tasks,
        task.check_cancelled,
    )
