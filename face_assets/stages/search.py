"""Step 5: put a shard's faces into small, pure clusters."""

import polars as pl

from face_assets.clustering.search import resolve_search_thresholds, search_shard
from face_assets.config import SearchSettings
from face_assets.execution.output import StageOutput
from face_assets.execution.stage import define_stage
from face_assets.execution.task import Task
from face_assets.schemas import SHARD_CLUSTERS
from face_assets.stages.support.embedding_output import EmbeddingOutput
from face_assets.storage.stage_records import StageReport


@define_stage(StageOutput, version=4, main_table=SHARD_CLUSTERS, libraries=("faiss",))
def search_clusters(
    task: Task, embeddings: EmbeddingOutput, settings: SearchSettings
) -> StageReport:
    """One shard's faces in small, pure clusters, with the suspected duplicates marked."""
    embedded = embeddings.load_faces([task.shard])
    result = search_shard(embedded.dataset, embedded.impostors, settings)
    clusters = pl.DataFrame(
        {
            "face_id": embedded.face_ids,
            "cluster": result.leader_rows,
            "leader_id": embedded.face_ids.gather(result.leader_rows),
            "is_suspected_duplicate": result.is_duplicate,
        }
    )
    task.write_table(SHARD_CLUSTERS, clusters)
    counts = {
        "faces": len(clusters),
        "clusters": clusters["cluster"].n_unique(),
        "suspected_duplicates": int(result.is_duplicate.sum()),
    }
    thresholds = resolve_search_thresholds(embedded.impostors, settings)
    return StageReport(counts=counts, metrics=thresholds._asdict())
