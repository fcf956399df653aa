"""The search, merge and prune stages on given embeddings, without photos or a project."""

import shutil
import time

import numpy as np
import polars as pl

from face_assets.config import ClusteringSettings
from face_assets.execution.output import ALL_SHARDS, StageOutput
from face_assets.execution.task import Task
from face_assets.schemas import EMBEDDINGS, MIRRORED_EMBEDDINGS, SHARD_CLUSTERS
from face_assets.stages import merge, prune
from face_assets.stages.support.assignments import AssignmentOutput
from face_assets.stages.support.embedding_output import PROBE_FILE_NAME, EmbeddingOutput
from face_assets.storage.tables import write_table

# A fixed micro threshold compares no pixels.
SETTINGS = ClusteringSettings(search={"micro_threshold": 0.05})


class EmbeddingProject:
    def __init__(self, root):
        self.root = root
        self.shards = []
        self.cpu_seconds = {}

    def write_shard(self, shard, face_numbers, embeddings):
        """Write the embeddings, and a search result in which each face is a cluster."""
        self.shards = sorted({*self.shards, shard})
        directory = self.root / "shards" / shard
        directory.mkdir(parents=True, exist_ok=True)
        faces = pl.DataFrame({"number": face_numbers, "vector": embeddings}).with_columns(
            face_id=pl.col("number").cast(pl.String).str.zfill(20) + "_0",
            crop_hash=pl.lit(b""),
            quality=1,
            yaw=0,
            norm=1,
            cluster=pl.row_index(),
            is_suspected_duplicate=False,
        )
        faces = faces.with_columns(leader_id="face_id")
        for table, rows in (
            (EMBEDDINGS, faces),
            (MIRRORED_EMBEDDINGS, faces[:0]),
            (SHARD_CLUSTERS, faces),
        ):
            write_table(directory / table.file_name, table, rows, compression="uncompressed")
        np.save(directory / PROBE_FILE_NAME, np.zeros(embeddings.shape[1], np.float32))

    def run_stages(self, reuses_outputs=True, round_count=1):
        """Return prune's assignments, with each face's `number`."""
        embeddings = EmbeddingOutput(self.root / "shards", self.shards, is_per_shard=True)
        searched = StageOutput(self.root / "shards", self.shards, is_per_shard=True)
        merged = pruned = None
        for round_number in range(1, round_count + 1):
            inputs = {"embeddings": embeddings, "settings": SETTINGS}
            merged = self._run_stage(
                f"merged_{round_number}",
                merge.merge_clusters,
                reuses_outputs,
                searched=searched,
                faces=None,
                previous_round=merged,
                **inputs,
            )
            pruned = self._run_stage(
                f"pruned_{round_number}",
                prune.prune_clusters,
                reuses_outputs,
                merged=merged,
                previous_round=pruned,
                **inputs,
            )
        number = pl.col("face_id").str.head(-2).cast(pl.Int64)
        return pruned.read_assignments().with_columns(number=number).sort("number")

    def _run_stage(self, name, stage_function, reuses_output, **inputs):
        start_time = time.process_time()
        directory, new_directory = self.root / name, self.root / "partial"
        new_directory.mkdir()
        previous_directory = directory if reuses_output and directory.exists() else None
        task = Task(ALL_SHARDS, new_directory, previous_directory, lambda _: None)
        stage_function.build_output(task, **inputs)
        shutil.rmtree(directory, ignore_errors=True)
        new_directory.rename(directory)
        self.cpu_seconds[name] = time.process_time() - start_time
        return AssignmentOutput(directory, self.shards, is_per_shard=False)
