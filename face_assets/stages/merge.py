"""Step 6: drop the duplicates, and merge the clusters of one person across all shards."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from tempfile import TemporaryFile

import polars as pl

from face_assets.clustering.duplicates import CopyVerifier
from face_assets.clustering.partitioned.partitions import needs_partitions
from face_assets.clustering.search import SearchResult
from face_assets.clustering.steps import run_merge_step
from face_assets.config import ClusteringSettings
from face_assets.execution.output import StageOutput
from face_assets.execution.stage import Scope, define_stage
from face_assets.execution.task import Task
from face_assets.extraction.duplicates.pair_comparison import (
    CopyComparer,
    compute_copy_attributes,
    find_exact_originals,
)
from face_assets.schemas import ASSIGNMENTS, FACES, SHARD_CLUSTERS
from face_assets.stages.alignment import FaceOutput
from face_assets.stages.support.assignments import (
    AssignmentOutput,
    build_assignment_table,
    create_workspace,
    find_face_rows,
    write_assignments,
)
from face_assets.stages.support.embedding_output import EmbeddedFaces, EmbeddingOutput
from face_assets.stages.support.face_links import link_faces
from face_assets.stages.support.incremental import merge_incrementally
from face_assets.stages.support.pass_recorder import PassRecorder
from face_assets.storage.stage_records import StageReport


@define_stage(
    AssignmentOutput,
    version=6,
    scope=Scope.ALL_SHARDS,
    main_table=ASSIGNMENTS,
    libraries=("faiss",),
)
def merge_clusters(
    task: Task,
    embeddings: EmbeddingOutput,
    searched: StageOutput,
    faces: FaceOutput,
    previous_round: AssignmentOutput | None,
    settings: ClusteringSettings,
    video_frames: pl.DataFrame | None = None,
) -> StageReport:
    """Clusters of one person joined across all shards, and each face in the one that fits best."""
    embedded = embeddings.all_faces
    previous = previous_round.load_cluster_assignments(embedded) if previous_round else None
    # A later round keeps the first round's duplicates.
    compares_pixels = not previous_round and settings.search.micro_threshold == "auto"
    verifying = _open_copy_verifier(task, faces, embedded) if compares_pixels else nullcontext()
    links = None
    if video_frames is not None and not previous_round:
        links = link_faces(video_frames, faces, embeddings, embedded.impostors)
    workspace = create_workspace(task, settings)
    with verifying as copy_verifier, PassRecorder(task, embedded.face_ids) as recorder:
        run_step = partial(
            run_merge_step,
            search_result=_load_search_result(searched, embedded),
            impostors=embedded.impostors,
            settings=settings,
            on_pass=recorder.record_pass,
            previous_round=previous,
            copy_verifier=copy_verifier,
            links=links,
            workspace=workspace,
        )
        if needs_partitions(embedded.dataset, workspace):
            merged = merge_incrementally(task, embedded, previous, workspace, run_step, recorder)
        else:
            merged = run_step(embedded.dataset)
    assignments = build_assignment_table(embedded.face_ids, merged)
    return write_assignments(task, embeddings, assignments, recorder.metrics)


def _load_search_result(searched: StageOutput, embedded: EmbeddedFaces) -> SearchResult:
    tables = (searched.read_table(SHARD_CLUSTERS, shard) for shard in searched.shards)
    clusters = embedded.join_table(pl.concat(tables))
    leader_rows = find_face_rows(clusters, pl.col("leader_id"))
    return SearchResult(leader_rows, clusters["is_suspected_duplicate"].to_numpy())


@contextmanager
def _open_copy_verifier(
    task: Task, faces: FaceOutput, embedded: EmbeddedFaces
) -> Iterator[CopyVerifier]:
    attributes = pl.concat(
        compute_copy_attributes(faces.read_table(FACES, shard), shard) for shard in faces.shards
    )
    attributes = embedded.face_ids.to_frame().join(attributes, "face_id", maintain_order="left")
    with TemporaryFile(dir=task.output_directory) as temporary_file:
        comparer = CopyComparer(attributes, faces.read_crops, temporary_file, task.map_cpu_tasks)
        yield CopyVerifier(find_exact_originals(attributes), comparer.compare_pairs)
