"""Publishing the last round's clusters, after the user's corrections, as the dataset."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import polars as pl
from polars import col

from face_assets.config import Settings
from face_assets.errors import EmptyDatasetError
from face_assets.execution.output import StageOutput
from face_assets.execution.scheduler import Scheduler
from face_assets.execution.stage import Scope, Stage, define_stage
from face_assets.execution.task import Task
from face_assets.extraction.quality import QUALITY_DROP_REASONS
from face_assets.models.bundles import ModelBundle
from face_assets.publishing import file_inventory, identity_assignment, manifest, run_record
from face_assets.publishing.corrections.corrector import apply_corrections
from face_assets.publishing.corrections.parser import Correction, compute_row_digests
from face_assets.publishing.empty_dataset import describe_empty_dataset
from face_assets.publishing.error_estimate import estimate_errors
from face_assets.publishing.file_names import MODELS_DIRECTORY
from face_assets.publishing.removal_limits import check_removed_face_limit
from face_assets.publishing.report.writer import write_report
from face_assets.schemas import (
    ASSIGNMENTS,
    FACES,
    FILES_WITHOUT_FACES,
    LABEL_ASSIGNMENTS,
    MANIFEST,
    NAMES,
    QUALITY,
)
from face_assets.stages.alignment import FaceOutput
from face_assets.stages.retraining import ModelOutput
from face_assets.stages.support.assignments import AssignmentOutput
from face_assets.stages.support.embedding_output import EmbeddingOutput
from face_assets.stages.support.file_labels import publish_input_tables, read_file_labels
from face_assets.stages.support.garbage_collection import collect_garbage
from face_assets.stages.support.inputs import Registries
from face_assets.storage.atomic import remove_path
from face_assets.storage.stage_records import StageReport, count_drops
from face_assets.storage.tables import read_table
from face_assets.training.fine_tuned_model import FineTunedModel
from face_assets.utils.arrays import FloatArray

CROP_WRITING_TIME_FRACTION = 0.8  # for the progress bar


def _finish_run(stage: Stage[Any], scheduler: Scheduler, _shards: Sequence[str]) -> None:
    """Collect garbage, use up the permit for a large removal, and fail if no face was kept."""
    store = scheduler.store
    collect_garbage(scheduler.cache, stage)
    remove_path(store.layout.removal_permit_path)
    report = scheduler.cache.get_current_record(stage).report
    if not report.counts["faces"]:
        raise EmptyDatasetError(describe_empty_dataset(report.drops, store.layout.manifest_path))


@define_stage(
    StageOutput,
    version=5,
    scope=Scope.PROJECT,
    main_table=MANIFEST,
    is_published=True,
    file_patterns=("[!.]*.*", "models/*"),  # the crops are too many: an asset check covers them
    finish_run=_finish_run,
)
def publish_dataset(
    task: Task,
    faces: FaceOutput,
    quality: StageOutput,
    labels: list[AssignmentOutput],
    models: list[ModelOutput],
    embeddings: list[EmbeddingOutput],
    corrections: list[Correction],
    registries: Registries,
    bundle: ModelBundle,
    settings: Settings,
) -> StageReport:
    """The training set: a directory of crops a person, a manifest of every file, and a report.

    The lists have an entry for each round that took place. Each round's model beat the one
    before, so the last round is published.
    """
    directory = task.output_directory
    previous_manifest_path = registries.dataset_directory / MANIFEST.file_name
    file_inventory.check_no_foreign_files(registries.dataset_directory)
    has_labels = settings.labels != "none"
    label_assignments = labels[-1].read_table(LABEL_ASSIGNMENTS) if has_labels else None

    def load_embeddings(face_ids: pl.Series) -> FloatArray:
        return embeddings[-1].all_faces.load_centered_embeddings(face_ids)

    def read_report_crops(rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
        if registries.has_forgotten_templates:  # an unusable face may be a forgotten person's
            unusable_reasons = [reason.value for reason in QUALITY_DROP_REASONS]
            rows = rows.filter(~col("dropped").is_in(unusable_reasons).fill_null(False))
        return faces.read_crops_across_shards(rows.sort("shard"))

    corrected = apply_corrections(
        _read_clustered_faces(faces, quality, labels[-1]),
        corrections,
        load_embeddings,
        previous_manifest_path,
        registries.correction_targets_path,
    )
    check_removed_face_limit(
        previous_manifest_path,
        corrected.faces,
        registries.forgotten_hashes,
        registries.is_removal_allowed,
    )
    assignment = identity_assignment.assign_identities(
        corrected, label_assignments, registries.identity_registry_path
    )
    manifest.write_faces(
        directory,
        registries.dataset_directory,
        _read_shard_tables(task, faces, quality, labels[-1], registries.source_names),
        assignment.faces,
        faces.read_crops_across_shards,
        settings.crop_layout,
        task.map_cpu_tasks,
    )
    if label_assignments is not None:
        names = identity_assignment.build_names_table(
            label_assignments, labels[-1].read_assignments(), assignment
        )
        task.write_table(NAMES, names)

    recogniser_digest = bundle.recogniser.digest
    if len(labels) > 1:
        final_model = models[len(labels) - 2].open_model(settings.precision)
        _write_bundle(directory / MODELS_DIRECTORY, bundle, final_model)
        recogniser_digest = final_model.digest
    record = run_record.RunRecord(
        settings=settings.model_dump(mode="json"),
        models={"detector": bundle.detector.digest, "recogniser": recogniser_digest},
        rounds=_summarize_rounds(labels, models),
        changes=run_record.compare_manifests(
            previous_manifest_path, directory / MANIFEST.file_name
        ),
        correction_count=len(corrections),
        correction_digests=compute_row_digests(corrections),
        ineffective_corrections=[
            f"line {correction.line_number}" for correction in corrected.ineffective_corrections
        ],
        estimated_errors=estimate_errors(
            read_table(directory / MANIFEST.file_name, ["identity", "confidence"])
        ),
    )
    run_record.write_run_record(directory, record)

    manifest_rows = pl.scan_parquet(directory / MANIFEST.file_name, glob=False)
    write_report(directory, manifest_rows, record, read_report_crops, load_embeddings)
    note = publish_input_tables(labels[-1], directory, manifest_rows)
    file_inventory.write_contents_list(directory)
    registries.face_registry.update_faces(manifest_rows)
    file_count = manifest_rows.select(col("source").hash().n_unique()).collect(engine="streaming")
    drop_reasons = read_table(directory / MANIFEST.file_name, ["dropped"])["dropped"]
    counts = {
        "files": file_count.item(),
        "faces": drop_reasons.null_count(),
        "identities": len(assignment.identities),
        "from_round": len(labels),
    }
    changes = record.changes.model_dump() if record.changes else {}
    return StageReport(counts=counts | changes, drops=count_drops(drop_reasons), note=note)


def _read_clustered_faces(
    faces: FaceOutput, quality: StageOutput, labels: AssignmentOutput
) -> pl.DataFrame:
    return pl.concat(
        identity_assignment.join_face_tables(
            shard,
            faces.read_table(FACES, shard),
            quality.read_table(QUALITY, shard),
            labels.read_table(ASSIGNMENTS, shard),
        )
        for shard in faces.shards
    )


def _read_shard_tables(
    task: Task,
    faces: FaceOutput,
    quality: StageOutput,
    labels: StageOutput,
    source_names: list[str],
) -> Iterator[manifest.ShardTables]:
    for shard in task.track_progress(faces.shards, len(faces.shards), CROP_WRITING_TIME_FRACTION):
        yield manifest.ShardTables(
            shard,
            faces.read_table(FACES, shard),
            faces.read_table(FILES_WITHOUT_FACES, shard),
            quality.read_table(QUALITY, shard),
            read_file_labels(labels, shard),
            source_names,
        )


def _write_bundle(directory: Path, bundle: ModelBundle, recogniser: FineTunedModel) -> None:
    directory.mkdir()
    shutil.copyfile(recogniser.file.path, directory / "recogniser.onnx")
    bundle.detector.copy_file(directory / "detector.onnx")


def _summarize_rounds(
    labels: list[AssignmentOutput], models: list[ModelOutput]
) -> list[run_record.RoundSummary]:
    summaries = []
    for round_index, round_labels in enumerate(labels):
        counts = round_labels.read_report().counts
        has_model = round_index < len(models)
        summaries.append(
            run_record.RoundSummary(
                number=round_index + 1,
                face_count=counts["faces"],
                cluster_count=counts["clusters"],
                training_note=models[round_index].read_report().note if has_model else "",
            )
        )
    return summaries
