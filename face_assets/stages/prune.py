"""Step 7: delete each cluster that is too close to a larger one to be another person."""

from functools import partial

from face_assets.clustering.steps import run_prune_step
from face_assets.config import ClusteringSettings
from face_assets.execution.stage import Scope, define_stage
from face_assets.execution.task import Task
from face_assets.schemas import ASSIGNMENTS
from face_assets.stages.support.assignments import (
    AssignmentOutput,
    build_assignment_table,
    create_workspace,
    write_assignments,
)
from face_assets.stages.support.embedding_output import EmbeddingOutput
from face_assets.stages.support.incremental import prune_incrementally
from face_assets.stages.support.pass_recorder import PassRecorder
from face_assets.stages.support.previous_state import STATE_FILE_NAME
from face_assets.storage.stage_records import StageReport


@define_stage(
    AssignmentOutput,
    version=6,
    scope=Scope.ALL_SHARDS,
    main_table=ASSIGNMENTS,
    libraries=("faiss",),
)
def prune_clusters(
    task: Task,
    embeddings: EmbeddingOutput,
    merged: AssignmentOutput,
    previous_round: AssignmentOutput | None,
    settings: ClusteringSettings,
) -> StageReport:
    """The merged clusters, without those that are ambiguously close to a larger one."""
    embedded = embeddings.all_faces
    previous = previous_round.load_cluster_assignments(embedded) if previous_round else None
    assigned = merged.load_cluster_assignments(embedded)
    with PassRecorder(task, embedded.face_ids) as recorder:
        run_step = partial(
            run_prune_step,
            impostors=embedded.impostors,
            settings=settings,
            on_pass=recorder.record_pass,
            previous_round=previous,
            workspace=create_workspace(task, settings),
        )
        if (merged.directory / STATE_FILE_NAME).exists():
            pruned = prune_incrementally(
                task, embedded, merged.directory, assigned, previous, run_step, recorder
            )
        else:
            pruned = run_step(embedded.dataset, assigned)
    assignments = build_assignment_table(embedded.face_ids, pruned)
    return write_assignments(task, embeddings, assignments, recorder.metrics)
