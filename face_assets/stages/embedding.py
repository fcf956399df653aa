"""Step 4: embed a shard's usable faces, with the bundle's recogniser or a retrained one."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import polars as pl
from polars import col

from face_assets.config import Settings
from face_assets.execution.cache import StageCache
from face_assets.execution.output import StageOutput
from face_assets.execution.stage import Stage, define_stage
from face_assets.execution.task import Task
from face_assets.schemas import EMBEDDINGS, FACES, QUALITY
from face_assets.stages.alignment import FaceOutput
from face_assets.stages.retraining import ModelOutput
from face_assets.stages.support.embedding_output import PROBE_FILE_NAME, EmbeddingOutput, is_profile
from face_assets.stages.support.frozen_layers import MIRRORED_VIEW, PLAIN_VIEW, FrozenLayers, View
from face_assets.stages.support.model_loading import StockRecogniser
from face_assets.stages.support.template_matching import forget_matching_photos
from face_assets.storage.stage_records import StageReport
from face_assets.training.training_config import select_depth
from face_assets.utils.arrays import FloatArray, l2_normalize

_STAGE_OPTIONS = {"version": 5, "main_table": EMBEDDINGS, "libraries": ("onnx",)}


@define_stage(EmbeddingOutput, finish_run=forget_matching_photos, **_STAGE_OPTIONS)
def embed_with_stock_model(
    task: Task,
    faces: FaceOutput,
    quality: StageOutput,
    mirror_yaw: float,
    recogniser: StockRecogniser,
) -> StageReport:
    """An embedding for each usable face, and for the mirror image of each profile."""

    def embed_faces(face_ids: pl.Series, view: View) -> Iterator[FloatArray]:
        if recogniser.training_depth == "blocks" and not task.previous_directory:
            cache_path = view.get_activations_path(task.output_directory)
            layers = FrozenLayers(faces, recogniser)
            batches = layers.compute_activations(task.shard, face_ids, view, cache_path)
            return (embeddings for embeddings, _ in batches)
        model = recogniser.load_model()
        return faces.map_crops(
            lambda crops: model.compute_outputs(view.decode_crops(crops))[0], task.shard, face_ids
        )

    def compute_probe() -> FloatArray:
        return recogniser.load_model().probe_embedding

    usable_faces = _read_usable_faces(task.shard, faces, quality)
    return _write_embeddings(task, usable_faces, mirror_yaw, embed_faces, compute_probe)


def _is_model_promoted(stage: Stage[Any], cache: StageCache) -> bool:
    report = cache.get_current_record(stage.get_input_stage("model")).report
    return bool(report.counts.get("promoted"))


def _runs_without_torch(settings: Settings) -> bool:
    return select_depth(settings.training, settings.rounds) == "embedding"


@define_stage(
    EmbeddingOutput,
    config_inputs=("model",),
    is_enabled=_is_model_promoted,
    supports_workers=_runs_without_torch,
    **_STAGE_OPTIONS,
)
def embed_with_retrained_model(
    task: Task,
    model: ModelOutput,
    stock_embeddings: EmbeddingOutput,
    faces: FaceOutput,
    quality: StageOutput,
    mirror_yaw: float,
    recogniser: StockRecogniser,
) -> StageReport:
    """The embeddings again, by the previous round's model. Its frozen layers do not run again."""
    tuned_model = model.open_model(recogniser.precision)
    layers = FrozenLayers(faces, recogniser)

    def embed_faces(face_ids: pl.Series, view: View) -> Iterator[FloatArray]:
        batches = layers.read_outputs(
            stock_embeddings, task.shard, face_ids, tuned_model.depth, view
        )
        return tuned_model.embed_frozen_outputs(batches)

    stock_norms = stock_embeddings.read_table(EMBEDDINGS, task.shard, ["face_id", "norm"])
    usable_faces = _read_usable_faces(task.shard, faces, quality)
    usable_faces = usable_faces.join(stock_norms, "face_id", maintain_order="left")
    return _write_embeddings(task, usable_faces, mirror_yaw, embed_faces, lambda: tuned_model.probe)


def _read_usable_faces(shard: str, faces: FaceOutput, quality: StageOutput) -> pl.DataFrame:
    usable_faces = quality.read_table(QUALITY, shard).filter(col("dropped").is_null())
    crop_hashes = faces.read_table(FACES, shard, ["face_id", "crop_hash"])
    return usable_faces.join(crop_hashes, "face_id", maintain_order="left")


def _write_embeddings(
    task: Task,
    usable_faces: pl.DataFrame,
    mirror_yaw: float,
    embed_faces: Callable[[pl.Series, View], Iterator[FloatArray]],
    compute_probe: Callable[[], FloatArray],
) -> StageReport:
    """Embed the crops that the previous output lacks. `embed_faces` yields in stored order.

    The column `norm` is the length of what it yields, unless `usable_faces` has that column.
    """
    profiles = usable_faces.filter(is_profile(mirror_yaw))
    previous_directory = task.previous_directory
    probe = np.load(previous_directory / PROBE_FILE_NAME) if previous_directory else compute_probe()
    np.save(task.output_directory / PROBE_FILE_NAME, probe)

    computed_count = 0
    for view, view_faces in ((PLAIN_VIEW, usable_faces), (MIRRORED_VIEW, profiles)):
        embeddings = np.zeros((len(view_faces), len(probe)), np.float32)
        norms = np.ones(len(view_faces), np.float32)
        is_new = np.ones(len(view_faces), bool)
        if previous_directory:
            previous = task.read_previous_table(view.table).unique("crop_hash")
            cached = view_faces.select("crop_hash").join(
                previous, "crop_hash", "left", maintain_order="left"
            )
            is_new = cached["vector"].is_null().to_numpy()
            embeddings[~is_new] = cached["vector"].drop_nulls().to_numpy()
            if "norm" in cached:
                norms[~is_new] = cached["norm"].drop_nulls()
        if is_new.any():
            batches = []
            for batch in embed_faces(view_faces["face_id"].filter(is_new), view):
                batches.append(batch)
                task.advance_progress(len(batch) / (len(usable_faces) + len(profiles)))
            outputs = np.concatenate(batches)
            embeddings[is_new] = l2_normalize(outputs)
            norms[is_new] = np.linalg.norm(outputs, axis=1)
            computed_count += int(is_new.sum())
        rows = view_faces.with_columns(vector=pl.Series(embeddings))
        if "norm" not in rows:
            rows = rows.with_columns(norm=norms)
        task.write_table(view.table, rows, compression="uncompressed")
    return StageReport(
        counts={
            "faces": len(usable_faces),
            "also_mirrored": len(profiles),
            "computed": computed_count,
            "embedding_dim": len(probe),
        }
    )
