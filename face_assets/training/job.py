"""Whole-network training as a directory that several processes read, and a later run resumes."""

import json
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

import numpy as np
import onnx

from face_assets.models.devices import get_device
from face_assets.storage.atomic import write_atomically
from face_assets.training.crop_store import CropStore, write_crop_store
from face_assets.training.launcher import run_job_with_torchrun
from face_assets.training.results import ProgressCallback, TrainingResult, ignore_progress
from face_assets.training.training_config import TrainingConfig
from face_assets.utils.arrays import FloatArray, IntArray

INITIAL_MODEL_FILE_NAME = "initial.onnx"
CLASSES_FILE_NAME = "classes.npz"
CONFIG_FILE_NAME = "config.json"
CHECKPOINT_FILE_NAME = "checkpoint.pt"


def write_job(
    job_directory: Path,
    model: onnx.ModelProto,
    encoded_crops: Iterable[bytes],
    class_indices: IntArray,
    class_centers: FloatArray,
    config: TrainingConfig,
) -> None:
    with write_atomically(job_directory) as directory:
        directory.mkdir()
        onnx.save(model, directory / INITIAL_MODEL_FILE_NAME)
        write_crop_store(directory, encoded_crops)
        np.savez(directory / CLASSES_FILE_NAME, indices=class_indices, centers=class_centers)
        (directory / CONFIG_FILE_NAME).write_text(json.dumps(asdict(config)))


def run_job(
    job_directory: Path,
    process_count: int | None = None,
    report_progress: ProgressCallback = ignore_progress,
) -> TrainingResult:
    """Train from the job's checkpoint to its end, by default with one process for each GPU."""
    if process_count is None:
        import torch

        process_count = torch.cuda.device_count() if get_device() == "cuda" else 1
    if process_count == 1:
        return run_job_in_process(job_directory, report_progress)
    return run_job_with_torchrun(job_directory, process_count, report_progress)


def run_job_in_process(
    job_directory: Path, report_progress: ProgressCallback, rank: int = 0, world_size: int = 1
) -> TrainingResult:
    from face_assets.training.trainer import Trainer

    model = onnx.load(job_directory / INITIAL_MODEL_FILE_NAME)
    config = TrainingConfig(**json.loads((job_directory / CONFIG_FILE_NAME).read_bytes()))
    with np.load(job_directory / CLASSES_FILE_NAME) as classes:
        class_indices = classes["indices"]
        class_centers = classes["centers"]
    trainer = Trainer(model, class_centers, config, rank=rank, world_size=world_size)
    return trainer.train_network(
        CropStore(job_directory).read_augmented_crops,
        class_indices,
        job_directory / CHECKPOINT_FILE_NAME,
        report_progress,
    )
