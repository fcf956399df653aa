import signal
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import psutil
import pytest
import torch

from face_assets.extraction.decoding.jpeg import encode_jpeg
from face_assets.training.job import CHECKPOINT_FILE_NAME, run_job, write_job
from face_assets.training.launcher import WORKER_MODULE
from face_assets.training.onnx_transforms import reinitialize_weights
from face_assets.training.training_config import get_default_config
from face_assets.utils.arrays import l2_normalize
from face_assets_tests.support.photos import load_face
from face_assets_tests.training.tiny_recogniser import EMBEDDING_DIM, build_trainable_model

CONFIG = replace(
    get_default_config("network", from_scratch=True),
    epoch_count=10,
    batch_size=16,
    logit_scale=16,
    learning_rate=0.05,
)
# The scripts have no `__main__` guard.
SCRIPT_HEADER = """
import signal, sys
from pathlib import Path
import face_assets.training.fine_tuning
from face_assets.training.job import run_job
assert "torch" not in sys.modules
"""
KILL_AT_HALF_SCRIPT = """
def kill_at_half(completed_fraction):
    assert "torch._dynamo" not in sys.modules
    if completed_fraction > 0.5:
        signal.raise_signal(signal.SIGKILL)
run_job(Path(sys.argv[1]), 1, kill_at_half)
"""


def write_eight_person_job(job_directory, config=CONFIG):
    model = build_trainable_model()
    reinitialize_weights(model, seed=0)
    encoded_crops = [
        encode_jpeg(np.asarray(load_face(person, number).resize((112, 112))))
        for person in range(1, 9)
        for number in range(1, 9)
    ]
    centers = l2_normalize(np.random.default_rng(0).standard_normal((8, EMBEDDING_DIM), np.float32))
    write_job(job_directory, model, encoded_crops, np.arange(64) // 8, centers, config)
    return job_directory


def start_script(script, job_directory):
    script_path = job_directory.with_name("script.py")
    script_path.write_text(SCRIPT_HEADER + script)
    return psutil.Popen([sys.executable, script_path, job_directory], stdin=subprocess.DEVNULL)


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def wait_until(condition, timeout_seconds=180):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, f"the condition is false after {timeout_seconds} s"
        time.sleep(0.1)


def assert_loss_halves(losses):
    assert np.mean(losses[-4:]) < np.mean(losses[:4]) / 2


def test_killed_training_resumes_to_the_same_weights(tmp_path):
    expected = run_job(write_eight_person_job(tmp_path / "uninterrupted"), 1)
    assert_loss_halves(expected.losses)

    job_directory = write_eight_person_job(tmp_path / "killed")
    assert start_script(KILL_AT_HALF_SCRIPT, job_directory).wait() == -signal.SIGKILL
    checkpoint = torch.load(job_directory / CHECKPOINT_FILE_NAME)
    assert len(checkpoint["losses"]) == len(expected.losses) // 2
    completed_fractions = []
    resumed = run_job(job_directory, 1, completed_fractions.append)

    assert completed_fractions[0] > 0.5
    assert np.allclose(resumed.losses, expected.losses, atol=1e-4)
    for name, expected_weight in expected.weights.items():
        assert np.allclose(resumed.weights[name], expected_weight, atol=1e-4)


def test_two_processes_learn_report_progress_and_listen_only_on_loopback(tmp_path):
    job_directory = write_eight_person_job(tmp_path / "a $$ [job]")
    earlier_processes = set(psutil.Process().children(recursive=True))
    completed_fractions = []
    listening_addresses = set()

    def record_progress(completed_fraction):
        if not completed_fractions:
            for process in set(psutil.Process().children(recursive=True)) - earlier_processes:
                sockets = process.net_connections()
                listening_addresses.update(
                    socket.laddr.ip for socket in sockets if socket.status == psutil.CONN_LISTEN
                )
        completed_fractions.append(completed_fraction)

    result = run_job(job_directory, 2, record_progress)

    assert_loss_halves(result.losses)
    assert completed_fractions == pytest.approx(np.arange(1, 41) / 40)
    assert listening_addresses <= {"127.0.0.1", "::1"}


def test_torchrun_and_its_workers_exit_when_the_parent_is_killed(tmp_path):
    endless_config = replace(CONFIG, from_scratch=False, epoch_count=10**9)
    job_directory = write_eight_person_job(tmp_path / "job", endless_config)
    parent = start_script("run_job(Path(sys.argv[1]), 2)", job_directory)
    try:
        wait_until(lambda: len(parent.children(recursive=True)) >= 3)
        descendants = parent.children(recursive=True)
        assert all(WORKER_MODULE in process.cmdline() for process in descendants)
    finally:
        parent.kill()
        parent.wait()

    wait_until(lambda: all(map(has_exited, descendants)))
