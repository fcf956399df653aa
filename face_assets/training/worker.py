"""The main module of each training process that `launcher` starts through torchrun."""

import os
import pickle
import sys
import threading
from pathlib import Path

from face_assets.errors import FaceAssetsError
from face_assets.models.devices import get_device, use_device
from face_assets.storage.atomic import write_atomically
from face_assets.training.job import run_job_in_process
from face_assets.training.launcher import (
    JOB_DIRECTORY_VARIABLE,
    LAUNCH_DIRECTORY_NAME,
    OUTCOME_FILE_NAME,
    PROGRESS_PREFIX,
)
from face_assets.training.results import TrainingResult, ignore_progress


def run_worker(job_directory: Path, rank: int, world_size: int) -> None:
    import torch
    from torch import distributed

    launch_directory = job_directory / LAUNCH_DIRECTORY_NAME
    gpu_count = torch.cuda.device_count() if get_device() == "cuda" else 0
    if gpu_count:
        torch.cuda.set_device(rank % gpu_count)
    backend = "nccl" if gpu_count >= world_size else "gloo"  # NCCL needs one GPU a process
    store = distributed.FileStore(str(launch_directory / "process_group"), world_size)  # type: ignore[attr-defined]
    distributed.init_process_group(backend, store=store, rank=rank, world_size=world_size)

    report_progress = _write_progress if rank == 0 else ignore_progress
    outcome: TrainingResult | FaceAssetsError
    try:
        outcome = run_job_in_process(job_directory, report_progress, rank, world_size)
    except FaceAssetsError as error:
        # An unsupported operator or a diverged loss, which every process meets at the same step.
        outcome = error
    if rank == 0:
        with write_atomically(launch_directory / OUTCOME_FILE_NAME) as temporary_path:
            temporary_path.write_bytes(pickle.dumps(outcome))
    distributed.destroy_process_group()


def _write_progress(completed_fraction: float) -> None:
    """One system call, so that another process's output cannot split the line."""
    os.write(sys.stdout.fileno(), f"\n{PROGRESS_PREFIX}{completed_fraction}\n".encode())


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns once the parent's end is closed, even by SIGKILL
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with use_device("cuda" if sys.argv[1] == "cuda" else "cpu"):
        run_worker(
            Path(os.environ[JOB_DIRECTORY_VARIABLE]),
            rank=int(os.environ["RANK"]),
            world_size=int(os.environ["WORLD_SIZE"]),
        )
