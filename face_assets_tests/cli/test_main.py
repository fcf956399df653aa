import json
import os
import pty
import signal
import subprocess
import termios
from contextlib import suppress

import dagster as dg
import numpy as np
import polars as pl
import pytest

from face_assets.storage.locks import lock_project
from face_assets_tests.support.embeddings import generate_embeddings
from face_assets_tests.support.material import fetch_opencv_models
from face_assets_tests.support.photos import save_people
from face_assets_tests.support.projects import (
    BIN_DIRECTORY,
    run_clean,
    run_cli,
    run_program,
)

EXECUTABLE = BIN_DIRECTORY / "face-assets"


def test_help_imports_no_slow_library():
    result = run_program("python", "-X", "importtime", EXECUTABLE, "clean", "--help")
    assert "--models" in result.stdout
    assert not any(name in result.stderr for name in ("numpy", "dagster", "pydantic"))


def test_wrong_arguments_print_one_line():
    result = run_program("face-assets", "clean", "photos")
    assert result.returncode == 2
    [line] = result.stderr.splitlines()
    assert "--out" in line


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("clean nowhere --out new", "nowhere does not exist"),
        ("clean empty --out new", "it is empty"),
        ("clean scans --out new", "2 files, none of them a readable image (.pdf 2)"),
        ("clean photos --out new --models missing", "No models at"),
        ("clean photos --out new --models empty", "No face detector"),
        ("clean photos --out new --set merge.treshold=0.5", "merge.treshold: no such setting"),
        ("clean photos --out photos", "would write to the photos"),
        ("clean photos --out theirs", "not a project, yet holds 'dataset'"),
        ("clean photos --out scans/a.pdf", "is a file"),
        ("scan empty", "is not a project"),
        ("ui empty", "is not a project"),
        ("worker empty", "is not a project"),
        ("search empty a.jpg", "is not a project"),
        ("clean photos --out new --pairs scans/a.pdf", "line 1: expected `name n1 n2`"),
        ("explain empty a.jpg", "is not a project"),
        ("forget empty --photo a.jpg", "is not a project"),
        ("forget empty --photo a.jpg --keep-template", "needs --identity"),
        ("export empty --format folders --to new", "is not a project"),
        ("evaluate --models opencv --pairs nothing.bin", "No such file"),
        ("clean photos --out new --pairs scans", "scans is a directory"),
        ("clean photos --out new --images scans", "has no effect without --pairs"),
        ("clean photos --out new --rounds 1 --retrain", "--retrain has no effect"),
        ("clean photos --out new --rounds 1 --set rounds=3", "rounds is given twice"),
        ("clean photos --out new --set rounds=1 --set rounds=3", "rounds is given twice"),
        ("clean photos --out what?", "contains '?'"),
        ("evaluate --models opencv --pairs a.bin --images scans", "has no effect"),
        ("cluster scans/a.pdf --out new --column x", "has no effect"),
        ("cluster scans/a.pdf --out new", "not a .npy, .parquet or .bin"),
    ],
)
def test_user_error_prints_one_line_and_changes_nothing(
    tmp_path, monkeypatch, capsys, arguments, message
):
    monkeypatch.chdir(tmp_path)
    for directory in ("empty", "scans", "theirs/dataset"):
        (tmp_path / directory).mkdir(parents=True)
    for name in ("a.pdf", "b.PDF"):
        (tmp_path / "scans" / name).write_text("%PDF")
    save_people(tmp_path / "photos", [1], [1])
    previous_paths = sorted(tmp_path.rglob("*"))
    assert run_cli(*arguments.split()) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
    assert sorted(tmp_path.rglob("*")) == previous_paths


def test_verbose_prints_the_traceback_of_an_error(tmp_path, capsys):
    assert run_cli("explain", tmp_path, "a.jpg", "--verbose") == 1
    assert "Traceback" in capsys.readouterr().err


def test_json_output_and_verbosity_of_scan_and_clean(tmp_path, capsys):
    photos = save_people(tmp_path / "photos", [1, 2], [1, 2])
    project = tmp_path / "project"
    scan = ["scan", project, "--photos", photos, "--models", fetch_opencv_models()]
    assert run_cli(*scan) == 0
    output = capsys.readouterr()
    assert output.out == "shard_00000...shard_00000\n"
    assert "dagster asset materialize" in output.err
    assert run_cli(*scan, "--json", "--quiet") == 0
    output = capsys.readouterr()
    assert json.loads(output.out)["file_count"] == 4
    assert not output.err

    run_clean(photos, project, "--json")
    output = capsys.readouterr()
    assert json.loads(output.out)["identity_count"] == 2
    assert "Building aligned_faces" in output.err
    assert "%|" not in output.err  # a progress bar

    (photos / "s1/1.png").unlink()
    run_clean(photos, project, "--json", "--quiet")
    output = capsys.readouterr()
    assert json.loads(output.out)["changes"]["faces_removed"] == 1
    assert not output.err

    arguments = ["clean", photos, "--out", project]
    result = run_program("python", "-X", "importtime", EXECUTABLE, *arguments)
    assert "Changes since the last run: none" in result.stdout
    assert "dagster._core" not in result.stderr  # nothing is outdated


def test_terminal_gets_progress_bars_in_place_of_log_lines(tmp_path):
    photos = save_people(tmp_path / "photos", [1], [1])
    options = ["--out", tmp_path / "project", "--models", fetch_opencv_models()]
    controller, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    output = b""
    with subprocess.Popen([EXECUTABLE, "clean", photos, *options], stderr=terminal) as process:
        os.close(terminal)
        with open(controller, "rb", buffering=0) as reader, suppress(OSError):  # EIO at the end
            while chunk := reader.read(4096):
                output += chunk
    assert process.returncode == 0
    assert b"100%|" in output
    assert b"Building" not in output


@pytest.fixture(scope="module")
def uninterrupted_run(tmp_path_factory):
    """Photos for three shards, and their manifest."""
    directory = tmp_path_factory.mktemp("uninterrupted")
    photos = save_people(directory / "photos", range(1, 10))
    return photos, run_clean(photos, directory / "project", "--set", "shard_size=12")


@pytest.mark.parametrize(
    ("signal_number", "expected_status"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)]
)
def test_stopped_run_resumes_to_the_same_manifest(
    uninterrupted_run, tmp_path, signal_number, expected_status
):
    photos, expected_manifest = uninterrupted_run
    options = ["--out", tmp_path, "--models", fetch_opencv_models(), "--set", "shard_size=12"]
    arguments = [EXECUTABLE, "clean", photos, *options]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "embeddings" in line)
        process.send_signal(signal_number)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == expected_status
    assert run_clean(photos, tmp_path).equals(expected_manifest)
    with dg.DagsterInstance.from_config(str(tmp_path / "dagster")) as instance:
        statuses = [run.status.name for run in instance.get_runs()]
    assert statuses == (["SUCCESS", "FAILURE"] if signal_number == signal.SIGINT else ["SUCCESS"])


def test_interrupt_outside_a_job_exits_without_a_traceback(uninterrupted_run):
    photos, _ = uninterrupted_run
    project = photos.parent / "project"
    arguments = [EXECUTABLE, "clean", photos, "--out", project]
    with (
        lock_project(project),
        subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process,
    ):
        next(line for line in process.stderr if "Waiting" in line)
        process.send_signal(signal.SIGINT)
        assert process.stderr.read().strip().startswith("Stopped.")
    assert process.returncode == 130


@pytest.mark.parametrize("cluster_sizes", [[], [1], [1, 1, 4, 9, 30]])
def test_cluster_writes_labels_and_scores_them(tmp_path, monkeypatch, capsys, cluster_sizes):
    monkeypatch.chdir(tmp_path)
    embeddings, true_labels = generate_embeddings(cluster_sizes)
    np.save("faces.npy", embeddings)
    np.savetxt("faces.meta", true_labels, "%d")
    assert run_cli("cluster", "faces.npy", "--out", "out", "--labels", "faces.meta") == 0
    metrics = json.loads(capsys.readouterr().out)
    assert metrics["identities"] == len(cluster_sizes)
    assert metrics.get("bcubed_f") == (1 if cluster_sizes else None)
    assert pl.read_parquet("out/labels.parquet")["row"].to_list() == list(range(len(true_labels)))
