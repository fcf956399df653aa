"""Step 8 for one round: fine-tune the recogniser, validate it, and promote it if it is better."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import polars as pl

from face_assets.clustering.clusters import summarize_clusters
from face_assets.clustering.embedding_dataset import EmbeddingDataset
from face_assets.config import TrainingSettings
from face_assets.models.devices import uses_cpu_bf16
from face_assets.models.errors import UnsupportedOperatorError
from face_assets.models.model_file import ModelFile
from face_assets.storage.atomic import remove_path
from face_assets.training import onnx_transforms
from face_assets.training.fine_tuned_model import FineTunedModel, remove_candidate, write_candidate
from face_assets.training.job import run_job, write_job
from face_assets.training.results import ProgressCallback, TrainingResult
from face_assets.training.training_config import Depth, TrainingConfig, get_default_config
from face_assets.training.training_set import TrainingSet, build_training_set
from face_assets.training.validation import (
    FrozenOutputReader,
    HeldOutValidator,
    PairValidator,
    Validator,
)
from face_assets.training.verification_set import VerificationSet
from face_assets.utils.arrays import FloatArray, l2_normalize
from face_assets.utils.hashing import hash_value

type CropReader = Callable[[pl.DataFrame], Iterable[bytes]]


@dataclass(frozen=True)
class FineTuningResult:
    note: str
    is_promoted: bool = False
    accuracy_before: float | None = None
    accuracy_after: float | None = None
    losses: list[float] = field(default_factory=list)  # one a step


def fine_tune_model(
    faces: pl.DataFrame,
    embeddings: EmbeddingDataset,
    *,
    impostor_level: float,
    read_frozen_outputs: FrozenOutputReader,
    read_encoded_crops: CropReader,
    verification_set: VerificationSet | None,
    starting_model: ModelFile | FineTunedModel,
    depth: Depth,
    settings: TrainingSettings,
    precision: str,
    output_directory: Path,
    checkpoint_directory: Path,
    report_progress: ProgressCallback,
    stock_probe: FloatArray | None = None,
) -> FineTuningResult:
    """Train on the faces marked `is_trained`, and keep the model if it beats `starting_model`.

    Args:
        faces: from `assign_training_splits`, with `face`, `cluster` and `yaw`. The two
            readers receive subsets of its rows, with all of its columns.
        embeddings: the embeddings of `faces` under `starting_model`, in the same order.
        impostor_level: the mean cosine of impostor pairs among `embeddings`.
        read_encoded_crops: yields the stored crop of each row.
        verification_set: the validation data. If None, the faces marked `is_held_out` serve.
        starting_model: the bundle's recogniser, or the previous round's promoted model.
        output_directory: receives the files of a `FineTunedModel`, if one is promoted.
        checkpoint_directory: holds the job of the depth `network`, which an equal call resumes.
        stock_probe: the `probe_embedding` of the bundle's recogniser.
    """
    validator: Validator
    if verification_set:
        validator = PairValidator(verification_set)
    else:
        validator = HeldOutValidator(
            faces.filter("is_held_out"),
            read_frozen_outputs,
            embeddings.embedding_dim,
            impostor_level,
        )
    previous_model = starting_model if isinstance(starting_model, FineTunedModel) else None
    baseline_outputs = validator.compute_outputs(previous_model)
    # Held-out faces can reach the default target of 1 merely by being few.
    if verification_set or settings.target_accuracy < 1:
        accuracy = validator.compare_outputs(baseline_outputs, baseline_outputs).baseline_accuracy
        if accuracy >= settings.target_accuracy:
            note = f"not trained: the target accuracy is reached ({accuracy:.4f})"
            return FineTuningResult(note, accuracy_before=accuracy)

    run = FineTuningRun(
        training_set=build_training_set(faces, embeddings, depth),
        starting_model=starting_model,
        config=_build_config(depth, settings, precision),
        read_frozen_outputs=read_frozen_outputs,
        read_encoded_crops=read_encoded_crops,
        checkpoint_directory=checkpoint_directory,
        process_count=None if settings.processes == "auto" else settings.processes,
        report_progress=report_progress,
    )
    try:
        candidates, losses = run.train_candidates()
    except UnsupportedOperatorError as error:
        return FineTuningResult(f"not trained (depth {depth}): {error}")

    rejections = []
    for description, model in candidates.items():
        candidate = write_candidate(output_directory, model, depth, precision)
        candidate_outputs = validator.compute_outputs(candidate)
        before, after, is_improved = validator.compare_outputs(baseline_outputs, candidate_outputs)
        verdict = "promoted" if is_improved else "not promoted, for no clear gain"
        note = f"{verdict} ({description}): {validator.metric_name} {before:.4f} to {after:.4f}"
        result = FineTuningResult(note, is_improved, before, after, losses)
        if is_improved:
            candidate.promote_candidate(stock_probe)
            return result
        rejections.append(result)
    remove_candidate(output_directory)
    return rejections[0]


@dataclass(frozen=True)
class FineTuningRun:
    training_set: TrainingSet
    starting_model: ModelFile | FineTunedModel
    config: TrainingConfig
    read_frozen_outputs: FrozenOutputReader
    read_encoded_crops: CropReader
    checkpoint_directory: Path
    process_count: int | None
    report_progress: ProgressCallback

    @property
    def starting_file(self) -> ModelFile:
        model = self.starting_model
        return model.file if isinstance(model, FineTunedModel) else model

    def train_candidates(self) -> tuple[dict[str, onnx.ModelProto], list[float]]:
        """Return the candidates by description, in order of preference, and the training losses."""
        embeddings = self.training_set.embeddings
        model = self.starting_file.load_model()
        onnx_transforms.append_mixing_layer(model, embeddings.embedding_dim)
        candidates = {f"depth {self.config.depth}": model}

        if isinstance(self.starting_model, ModelFile) and not self.config.from_scratch:
            layer = self.training_set.fit_initial_mixing_layer()
            onnx_transforms.set_mixing_layer(model, layer)
            apply_layer = partial(onnx_transforms.apply_mixing_layer, layer)
            embeddings = embeddings.apply_transform(apply_layer)
            if self.config.epoch_count:  # on few people, ArcFace can lose the whitening's gain
                candidates["whitened only"] = deepcopy(model)
        if not self.config.epoch_count:
            return candidates, []

        class_centers = summarize_clusters(embeddings, self.training_set.class_indices).centroids
        if self.config.depth == "network":
            result = self._train_whole_network(model, class_centers)
        else:
            result = self._train_last_layers(model, class_centers)
        onnx_transforms.set_weights(model, result.weights)
        return candidates, result.losses

    def _train_last_layers(
        self, model: onnx.ModelProto, class_centers: FloatArray
    ) -> TrainingResult:
        from face_assets.training.trainer import Trainer

        training_set = self.training_set
        subgraph = onnx_transforms.extract_trainable_subgraph(model, self.config.depth)
        trainer = Trainer(subgraph, class_centers, self.config)
        batches = self.read_frozen_outputs(training_set.faces, self.config.depth)
        stored_inputs = np.concatenate(list(batches))
        return trainer.train_network(
            lambda face_indices, _rng: stored_inputs[training_set.stored_indices[face_indices]],
            training_set.class_indices,
            report_progress=self.report_progress,
        )

    def _train_whole_network(
        self, model: onnx.ModelProto, class_centers: FloatArray
    ) -> TrainingResult:
        config = self.config
        if config.from_scratch:
            onnx_transforms.reinitialize_weights(model, config.seed)
            rng = np.random.default_rng(config.seed)
            class_centers = l2_normalize(rng.standard_normal(class_centers.shape, np.float32))

        faces = self.training_set.faces
        assignments = faces["face", "cluster"].write_csv()
        input_hash = hash_value([self.starting_file.digest, config, assignments])
        job_directory = self.checkpoint_directory / input_hash
        if not job_directory.exists():
            remove_path(self.checkpoint_directory)
            encoded_crops = self.read_encoded_crops(faces)
            class_indices = self.training_set.class_indices
            write_job(job_directory, model, encoded_crops, class_indices, class_centers, config)
        return run_job(job_directory, self.process_count, self.report_progress)


def _build_config(depth: Depth, settings: TrainingSettings, precision: str) -> TrainingConfig:
    config = get_default_config(depth, settings.from_scratch)
    if settings.epochs != "auto":
        config = replace(config, epoch_count=settings.epochs)
    return replace(config, use_cpu_bf16=depth != "embedding" and uses_cpu_bf16(precision))
