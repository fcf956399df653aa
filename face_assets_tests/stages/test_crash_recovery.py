"""A run is killed, or its disk fills, after a given fraction of its writes."""

import errno
import os
import shutil
import signal
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from face_assets.publishing.invariants import list_failed_invariants, read_published_dataset
from face_assets_tests.support.material import fetch_opencv_models
from face_assets_tests.support.photos import save_people
from face_assets_tests.support.projects import FORK_SERVER, read_manifest, run_clean, run_cli

WRITE_EVENTS = {"os.mkdir", "os.remove", "os.rename", "os.rmdir", "sqlite3.connect"}
SHARD_OPTION = "--set=shard_size=4"
UNLIMITED_WRITE_COUNT = 10**9


class ReferenceRuns(NamedTuple):
    """Uninterrupted runs: "initial" made a new project, and "update" a copy of "outdated"."""

    directory: Path  # has a project of each of the three names
    photos: Path
    write_counts: dict[str, int]


def run_with_fault(arguments, remaining_writes, fault):
    def count_write(event, details):
        if event in WRITE_EVENTS or (event == "open" and details[2] & os.O_CREAT):
            remaining_writes.value -= 1
            if remaining_writes.value < 0 and fault == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            if remaining_writes.value < 0 and event in ("open", "os.mkdir"):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    sys.dont_write_bytecode = True
    sys.addaudithook(count_write)
    os._exit(run_cli(*arguments))


def start_clean(photos, project, write_limit=UNLIMITED_WRITE_COUNT, fault="kill"):
    """Return the process, and the shared counter of its remaining writes."""
    arguments = ["clean", photos, "--out", project, "--models", fetch_opencv_models(), SHARD_OPTION]
    remaining_writes = FORK_SERVER.RawValue("q", write_limit)
    process = FORK_SERVER.Process(target=run_with_fault, args=(arguments, remaining_writes, fault))
    process.start()
    return process, remaining_writes


def count_writes(photos, project):
    process, remaining_writes = start_clean(photos, project)
    process.join()
    assert process.exitcode == 0
    return UNLIMITED_WRITE_COUNT - remaining_writes.value


@pytest.fixture(scope="module")
def reference_runs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("reference")
    photos = save_people(directory / "photos", [1, 2, 3], [1, 2])
    run_clean(photos, directory / "outdated", SHARD_OPTION)
    (photos / "s1/1.png").unlink()
    save_people(photos, [4], [1, 2])
    shutil.copytree(directory / "outdated", directory / "update")
    write_counts = {name: count_writes(photos, directory / name) for name in ("initial", "update")}
    return ReferenceRuns(directory, photos, write_counts)


@pytest.mark.parametrize(
    ("run_name", "fault", "write_fraction"),
    [
        ("initial", "kill", 0.02),
        ("initial", "full_disk", 0.2),
        ("update", "kill", 0.35),
        ("initial", "kill", 0.55),
        ("update", "full_disk", 0.75),
        ("update", "kill", 0.9),
    ],
)
def test_same_command_resumes_to_the_same_manifest(
    reference_runs, tmp_path, run_name, fault, write_fraction
):
    directory, photos, write_counts = reference_runs
    project = tmp_path / "project"
    if run_name == "update":
        shutil.copytree(directory / "outdated", project)
    process, _ = start_clean(photos, project, int(write_fraction * write_counts[run_name]), fault)
    process.join()
    assert process.exitcode == (-signal.SIGKILL if fault == "kill" else 1)

    expected_manifest = read_manifest(directory / run_name)
    if run_name == "update" or (project / "dataset").exists():
        manifest = read_manifest(project)
        outdated_manifest = read_manifest(directory / "outdated")
        assert manifest.equals(outdated_manifest) or manifest.equals(expected_manifest)
        dataset = read_published_dataset(project / "dataset", manifest["source"])
        assert not list_failed_invariants(dataset)
    assert run_clean(photos, project, SHARD_OPTION).equals(expected_manifest)
    assert not [*project.rglob("*.partial"), *project.rglob("*.old")]


def test_concurrent_runs_are_serialized(reference_runs, tmp_path):
    project = tmp_path / "project"
    runs = [start_clean(reference_runs.photos, project) for _ in range(2)]
    for process, _ in runs:
        process.join()
        assert process.exitcode == 0
    assert read_manifest(project).equals(read_manifest(reference_runs.directory / "initial"))
