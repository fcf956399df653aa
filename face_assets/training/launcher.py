"""Starting a job's worker processes with torchrun, on this machine's loopback interface.

torchrun runs as a subprocess, so nothing imports the caller's main module. The workers inherit its
pipes: they report progress on standard output, and exit when standard input closes.
"""

import logging
import os
import pickle
import subprocess
import sys
from collections import deque
from pathlib import Path

from face_assets.errors import ExecutionError
from face_assets.models.devices import get_device
from face_assets.storage.atomic import remove_path
from face_assets.training.results import ProgressCallback, TrainingResult
from face_assets.utils.threads import get_core_count

logger = logging.getLogger(__name__)

WORKER_MODULE = "face_assets.training.worker"
JOB_DIRECTORY_VARIABLE = "FACE_ASSETS_TRAINING_JOB"  # as an argument, torchrun would expand its `$`
LAUNCH_DIRECTORY_NAME = "launch"  # inside the job's directory, for one launch's files
OUTCOME_FILE_NAME = "outcome.pickle"  # a TrainingResult or a FaceAssetsError
PROGRESS_PREFIX = "completed fraction: "
LOOPBACK_INTERFACE = "lo0" if sys.platform == "darwin" else "lo"
MAX_LOGGED_LINES = 100


def run_job_with_torchrun(
    job_directory: Path, process_count: int, report_progress: ProgressCallback
) -> TrainingResult:
    launch_directory = job_directory.absolute() / LAUNCH_DIRECTORY_NAME
    remove_path(launch_directory)
    launch_directory.mkdir()
    output_lines: deque[str] = deque(maxlen=MAX_LOGGED_LINES)
    with subprocess.Popen(
        _build_command(launch_directory, process_count),
        env=_build_environment(job_directory, process_count),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        start_new_session=True,  # Ctrl-C reaches the parent alone
    ) as torchrun:
        assert torchrun.stdout
        for line in torchrun.stdout:
            if line.startswith(PROGRESS_PREFIX):
                report_progress(float(line.removeprefix(PROGRESS_PREFIX)))
            elif line.strip():
                output_lines.append(line)

    outcome_path = launch_directory / OUTCOME_FILE_NAME
    if not outcome_path.exists():
        logger.error("The training processes wrote:\n%s", "".join(output_lines))
        raise ExecutionError(
            f"A training process failed, with training.processes={process_count}. "
            "The same command resumes from the last checkpoint."
        )
    outcome = pickle.loads(outcome_path.read_bytes())
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _build_command(launch_directory: Path, process_count: int) -> list[str]:
    return [
        *(sys.executable, "-m", "torch.distributed.run"),
        f"--nproc-per-node={process_count}",
        # The default store is a TCP server that listens on every interface.
        "--rdzv-backend=c10d",
        "--rdzv-conf=store_type=file",
        f"--rdzv-endpoint={launch_directory / 'rendezvous'}",
        "--local-addr=127.0.0.1",
        f"--log-dir={launch_directory / 'logs'}",
        *("--module", WORKER_MODULE, get_device()),
    ]


def _build_environment(job_directory: Path, process_count: int) -> dict[str, str]:
    threads_per_process = str(max(1, get_core_count() // process_count))
    return os.environ | {
        JOB_DIRECTORY_VARIABLE: str(job_directory.absolute()),
        "PYTHONSAFEPATH": "1",  # import nothing from the working directory
        "OMP_NUM_THREADS": threads_per_process,
        "LOKY_MAX_CPU_COUNT": threads_per_process,
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",  # torchrun would start a TCP store regardless
        "GLOO_SOCKET_IFNAME": LOOPBACK_INTERFACE,
        "NCCL_SOCKET_IFNAME": LOOPBACK_INTERFACE,
    }
