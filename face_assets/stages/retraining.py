"""Step 8: fine-tune the recogniser on this round's clusters, and promote it if it is better."""

import shutil
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
from polars import col

from face_assets.execution.cache import StageCache
from face_assets.execution.output import StageOutput
from face_assets.execution.stage import Scope, Stage, define_stage
from face_assets.execution.task import Task
from face_assets.models.model_file import ModelFile
from face_assets.schemas import TRAINING_FACES, build_face_key, match_face_keys
from face_assets.stages.alignment import FaceOutput
from face_assets.stages.support.assignments import AssignmentOutput
from face_assets.stages.support.embedding_output import PROBE_FILE_NAME, EmbeddingOutput
from face_assets.stages.support.frozen_layers import FrozenLayers
from face_assets.stages.support.inputs import RetrainingOptions
from face_assets.stages.support.model_loading import StockRecogniser
from face_assets.stages.support.training_corrections import TrainingCorrections
from face_assets.stages.verification_set import VerificationOutput
from face_assets.storage.stage_records import Curves, StageReport, read_record
from face_assets.training.fine_tuned_model import FineTunedModel
from face_assets.training.fine_tuning import FineTuningResult, fine_tune_model
from face_assets.training.training_config import Depth
from face_assets.training.training_split import (
    assign_training_splits,
    count_training_data,
    describe_insufficient_data,
)
from face_assets.utils.arrays import FloatArray


class ModelOutput(StageOutput):
    _model: FineTunedModel | None = None

    def open_model(self, precision: str) -> FineTunedModel:
        """Return the promoted model. All shards of a run use one, so that it is compiled once."""
        self._model = self._model or FineTunedModel(self.directory, precision)
        return self._model


def _has_next_round(stage: Stage[Any], cache: StageCache) -> bool:
    round_number = sum(upstream.function is stage.function for upstream in stage.lineage)
    return round_number < cache.store.settings.rounds


@define_stage(
    ModelOutput,
    version=3,
    scope=Scope.PROJECT,
    main_table=TRAINING_FACES,
    libraries=("pytorch", "onnx"),
    config_inputs=("previous_model",),
    is_enabled=_has_next_round,
)
def retrain_model(
    task: Task,
    labels: AssignmentOutput,
    embeddings: EmbeddingOutput,
    stock_embeddings: EmbeddingOutput,
    faces: FaceOutput,
    previous_model: ModelOutput | None,
    recogniser: StockRecogniser,
    verification: VerificationOutput | None,
    options: RetrainingOptions,
    corrections: TrainingCorrections | None = None,
) -> StageReport:
    """The recogniser, fine-tuned on this round's clusters. If it is better, a round follows."""
    embedded = embeddings.all_faces
    face_keys = faces.read_columns("sha256").select("face_id", face=build_face_key())
    if corrections:
        clusters = corrections.read_clusters(labels, faces, embeddings)
    else:
        clusters = labels.read_assignments()["face_id", "cluster"]
    face_table = embedded.join_table(clusters.join(face_keys, "face_id"))
    if report := _reuse_previous_model(task, face_table, options):
        return report

    depth = recogniser.training_depth
    assert depth
    starting_model: ModelFile | FineTunedModel = recogniser.file
    learned_keys = pl.Series(dtype=pl.String)
    if previous_model:
        starting_model = previous_model.open_model(recogniser.precision)
        learned_keys = previous_model.read_table(TRAINING_FACES).filter("learned")["face"]
    face_table = assign_training_splits(
        face_table,
        options.settings,
        depth,
        hold_out=not verification,
        learned_face_keys=learned_keys,
    )
    data_counts = count_training_data(face_table)
    counts = {"people": data_counts.person_count, "faces": data_counts.face_count}
    if note := describe_insufficient_data(data_counts, options.settings):
        return StageReport(counts=counts, note=note)

    def read_frozen_outputs(rows: pl.DataFrame, depth: Depth) -> Iterator[FloatArray]:
        layers = FrozenLayers(faces, recogniser)
        for (shard,), shard_rows in rows.group_by("shard", maintain_order=True):
            yield from layers.read_outputs(stock_embeddings, shard, shard_rows["face_id"], depth)

    def read_encoded_crops(rows: pl.DataFrame) -> Iterator[bytes]:
        for batch in faces.read_crops_across_shards(rows):
            yield from batch["jpeg"]

    result = fine_tune_model(
        face_table,
        embedded.dataset,
        impostor_level=embedded.impostors.mean_cosine,
        read_frozen_outputs=read_frozen_outputs,
        read_encoded_crops=read_encoded_crops,
        verification_set=verification.load_verification_set() if verification else None,
        starting_model=starting_model,
        depth=depth,
        settings=options.settings,
        precision=recogniser.precision,
        output_directory=task.output_directory,
        checkpoint_directory=options.checkpoint_directory,
        report_progress=lambda done: task.advance_progress(max(done - task.completed_fraction, 0)),
        stock_probe=np.load(stock_embeddings.get_directory(faces.shards[0]) / PROBE_FILE_NAME),
    )
    is_learned = col("is_trained") | col("face").is_in(learned_keys.implode())
    task.write_table(TRAINING_FACES, face_table.select("face", learned=is_learned))
    return _build_report(result, counts | {"held_out_faces": int(face_table["is_held_out"].sum())})


def _reuse_previous_model(
    task: Task, faces: pl.DataFrame, options: RetrainingOptions
) -> StageReport | None:
    """Keep the previous output, unless many faces have changed or it learned a forgotten one."""
    directory = task.previous_directory
    if not directory or not (directory / TRAINING_FACES.file_name).exists():
        return None
    previous_faces = task.read_previous_table(TRAINING_FACES)
    removed_count = len(previous_faces.join(faces, "face", "anti"))
    added_count = len(faces.join(previous_faces, "face", "anti"))
    if removed_count + added_count > options.settings.retrain_share * len(previous_faces):
        return None
    is_forgotten = match_face_keys("face", options.forgotten_hashes)
    forgotten_faces = previous_faces.filter(is_forgotten)
    if forgotten_faces["learned"].any():
        return None
    shutil.copytree(directory, task.output_directory, dirs_exist_ok=True)
    if len(forgotten_faces):
        task.write_table(TRAINING_FACES, previous_faces.filter(~is_forgotten))
    record = read_record(directory)
    return record.report if record else None


def _build_report(result: FineTuningResult, counts: dict[str, int]) -> StageReport:
    accuracies = {
        "accuracy_before": result.accuracy_before,
        "accuracy_after": result.accuracy_after,
    }
    report = StageReport(
        counts=counts | {"promoted": result.is_promoted},
        metrics={name: value for name, value in accuracies.items() if value is not None},
        note=result.note,
    )
    if result.losses:
        report.plots["loss_curve"] = Curves(
            x_label="step",
            x_values=list(range(len(result.losses))),
            series={"ArcFace loss": result.losses},
        )
    return report
