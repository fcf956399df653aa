"""Running the command line, and reading the projects that it writes."""

import json
import multiprocessing
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import polars as pl

from face_assets_tests.support.material import fetch_opencv_models

BIN_DIRECTORY = Path(sys.executable).parent
FORK_SERVER = multiprocessing.get_context("forkserver")  # imports the libraries only once
FORK_SERVER.set_forkserver_preload(
    [
        "face_assets.cli.main",
        "face_assets.orchestration.in_process_job",
        "face_assets.orchestration.runner",
    ]
)


def run_cli(*arguments):
    """Run `face-assets` in this process, and return its exit status."""
    from face_assets.cli.main import run_command

    return run_command([str(argument) for argument in arguments])


def run_program(program, *arguments, **options):
    command = [BIN_DIRECTORY / program, *arguments]
    return subprocess.run(command, capture_output=True, text=True, **options)


def run_clean(photos, project, *options, models=None):
    """Clean `photos` successfully, and return the manifest."""
    models = models or fetch_opencv_models()
    assert run_cli("clean", photos, "--out", project, "--models", models, *options) == 0
    return read_manifest(project)


def read_manifest(project):
    return pl.read_parquet(project / "dataset" / "manifest.parquet", glob=False)


def get_identities_by_source(manifest):
    """Return each source's set of identities. A duplicate has its original's."""
    identity_by_face = dict(manifest["face_id", "identity"].drop_nulls().rows())
    identities = {source: set() for source in manifest["source"]}
    for source, face_id, original_id in manifest["source", "face_id", "duplicate_of"].rows():
        identities[source] |= {identity_by_face.get(original_id or face_id)} - {None}
    return identities


def read_build_times(project):
    """Return when each stage output was built, by its path within the project."""
    return {
        record.parent.relative_to(project).as_posix(): record.stat().st_mtime_ns
        for record in project.rglob(".stage.json")
    }


def list_rebuilt_outputs(project, previous_build_times):
    build_times = read_build_times(project)
    return {name for name, time in build_times.items() if previous_build_times.get(name) != time}


def read_stage_report(project, output_name):
    return json.loads((project / "stages" / output_name / ".stage.json").read_text())["report"]


def copy_project(project, parent_directory):
    return shutil.copytree(project, parent_directory / "copy")


def read_all_bytes(directory):
    return b"".join(path.read_bytes() for path in directory.rglob("*") if path.is_file())


def is_on_any_canvas(directory, image):
    """Search the previews of canvases, and the canvases that release de4d91c stored."""
    template = np.asarray(image.convert("L"))[20:90, 15:75]
    canvases = (cv2.imread(path, 0) for path in directory.rglob("stitched_canvases/**/*.jpg"))
    scores = (cv2.matchTemplate(canvas, template, cv2.TM_CCOEFF_NORMED) for canvas in canvases)
    return any(score.max() > 0.98 for score in scores)
