"""AMC: decide which faces are signal and which are noise, for their label or their cluster."""

from collections.abc import Callable
from pathlib import Path

from face_assets.config import AmcSettings
from face_assets.execution.stage import Scope, define_stage
from face_assets.execution.task import Task
from face_assets.label_cleaning.amc.domains import Domain
from face_assets.label_cleaning.identity_naming import name_after_earliest_source
from face_assets.label_cleaning.labeled_cleaning import clean_labels
from face_assets.label_cleaning.source_merging import merge_across_sources
from face_assets.label_cleaning.unlabeled_cleaning import refine_clusters
from face_assets.label_cleaning.verification_overlap import drop_verification_identities
from face_assets.schemas import ASSIGNMENTS, LABEL_ASSIGNMENTS
from face_assets.stages.alignment import FaceOutput
from face_assets.stages.support.amc_source import read_cleaner_inputs
from face_assets.stages.support.assignments import AssignmentOutput, write_assignments
from face_assets.stages.support.embedding_output import EmbeddingOutput
from face_assets.stages.support.excluded_sources import ExcludedFaceLoader, exclude_people
from face_assets.stages.support.file_labels import write_file_labels
from face_assets.stages.support.label_resolution import LabelInputs, resolve_labels
from face_assets.stages.verification_set import VerificationOutput
from face_assets.storage.stage_records import Curves, StageReport

CLEANER_FILE_NAME = "cleaner.pt"


@define_stage(
    AssignmentOutput,
    version=10,
    scope=Scope.ALL_SHARDS,
    main_table=ASSIGNMENTS,
    libraries=("pytorch",),
)
def clean_label_noise(
    task: Task,
    embeddings: EmbeddingOutput,
    faces: FaceOutput,
    merged: AssignmentOutput,
    pruned: AssignmentOutput,
    labels: LabelInputs | None,
    settings: AmcSettings,
    cleaner_path: Path | None,
    load_real_source: Callable[[], Domain | None],
    verification: VerificationOutput | None,
    stock_embeddings: EmbeddingOutput,
    load_excluded: ExcludedFaceLoader | None = None,
) -> StageReport:
    """Signal or noise for each face: under its label, or else in its pruned cluster."""
    cleaner_inputs = read_cleaner_inputs(embeddings, faces, merged)
    real_source = None if cleaner_path else load_real_source()
    if labels:
        face_rows, dataset, impostors = cleaner_inputs
        resolved = resolve_labels(
            labels, face_rows, dataset.apply_transform(impostors.center_embeddings)
        )
        write_file_labels(task, resolved)
        result = clean_labels(
            resolved.join_faces(face_rows),
            dataset,
            impostors,
            settings,
            labels=resolved.names,
            forgotten_labels=resolved.forgotten_names,
            cleaner_path=cleaner_path,
            real_source=real_source,
            temporary_directory=task.output_directory,
        )
        result = merge_across_sources(result, face_rows, dataset, impostors, resolved.files)
        result = name_after_earliest_source(result, face_rows, resolved.files)
    else:
        result = refine_clusters(
            *cleaner_inputs,
            settings,
            pruned_assignments=pruned.read_assignments(),
            cleaner_path=cleaner_path,
            real_source=real_source,
        )
    if verification:  # judged by the stock model, so that the set is embedded only once
        stock = stock_embeddings.all_faces
        verification_embeddings = verification.load_verification_set().embeddings
        result = drop_verification_identities(
            result, stock.face_ids, stock.dataset, stock.impostors, verification_embeddings
        )
    if load_excluded:
        result = exclude_people(task, result, faces, stock_embeddings, load_excluded)

    if result.cleaner:
        result.cleaner.save_weights(task.output_directory / CLEANER_FILE_NAME)
    if result.label_assignments is not None:
        task.write_table(LABEL_ASSIGNMENTS, result.label_assignments)
    report = write_assignments(task, embeddings, result.assignments, result.metrics)
    for title, curves in result.curves.items():
        series = {name: values.tolist() for name, values in curves.y_values.items()}
        x_values = curves.x_values.tolist()
        report.plots[title] = Curves(x_label=curves.x_label, x_values=x_values, series=series)
    return report
