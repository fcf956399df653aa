"""A project that a released commit made is upgraded without loss."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from face_assets_tests.support.material import fetch_opencv_models
from face_assets_tests.support.photos import load_face, save_group_photo, save_people
from face_assets_tests.support.projects import (
    copy_project,
    is_on_any_canvas,
    read_all_bytes,
    read_manifest,
    run_clean,
    run_cli,
)

RELEASED_COMMITS = ["de4d91c"]
CONTACT_SHEET_PREFIX = b"![contact_sheet](data:"
BOX_COLUMNS = ["x1", "y1", "x2", "y2"]
# That commit imports torch-geometric directly, which needs what torch has since removed.
RELEASED_MAIN = """
import sys, torch
torch.jit.script = lambda scripted: scripted
from face_assets.cli.main import main
for arguments in sys.argv[1:]:
    assert main(arguments.split("|")) == 0
"""


@pytest.fixture(params=RELEASED_COMMITS)
def run_released(request, tmp_path):
    checkout, source = Path(__file__).parents[2], tmp_path / "released"
    archive = subprocess.run(["git", "archive", request.param], cwd=checkout, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs a clone with the commit {request.param}")
    source.mkdir()
    subprocess.run(["tar", "x"], input=archive.stdout, cwd=source, check=True)

    def run_commands(*commands):
        joined = ["|".join(map(str, arguments)) for arguments in commands]
        subprocess.run([sys.executable, "-c", RELEASED_MAIN, *joined], cwd=source, check=True)

    return run_commands


def test_a_released_project_is_upgraded_without_loss(run_released, weak_bundle, tmp_path):
    photos, project = save_people(tmp_path / "photos", range(1, 40), range(1, 11)), tmp_path / "old"
    save_group_photo(photos / "group.png", range(2, 10))
    settings = ["training.min_people=8", "search.micro_threshold=0.001", "shard_size=200"]
    settings.append("precision=f32")  # the weak model's clusters depend on the rounding
    clean_command = ["clean", photos, "--out", project]
    run_released(
        [*clean_command, "--models", weak_bundle, *(f"--set={setting}" for setting in settings)]
    )
    first = read_manifest(project)
    name_of = dict(first["source", "identity"].rows())
    dropped_id = first.filter(source="group.png")["face_id"][2]
    corrections = f"drop,{dropped_id}\nname,{name_of['s3/1.png']},Team lead"
    (project / "corrections.csv").write_text(corrections)
    run_released(
        clean_command,
        ["forget", project, "--identity", name_of["s20/1.png"]],
        ["export", project, "--format=recordio", "--validation=0.2", "--to", tmp_path / "before"],
    )
    before, models = read_manifest(project), read_models(project)
    assert (project / "dataset/models/recogniser.onnx").exists()
    # The rerun has paired the group's faces with each other's boxes.
    assert not before.filter(source="group.png")["x1"].equals(
        first.filter(source="group.png")["x1"]
    )

    after = run_clean(photos, project, models=weak_bundle)
    columns = ["source", "face_id", "shard", "dropped"]
    assert after[columns].rows() == before[columns].rows()
    # A better clustering may correct an identity. Each one that was right keeps its faces and name.
    portraits = before.filter(pl.col("source") != "group.png").drop_nulls("identity")
    portraits = portraits.with_columns(person=pl.col("source").str.extract("^(.*)/"))
    correct_faces = portraits.filter(
        pl.col("person").n_unique().over("identity") == 1,
        pl.col("identity").n_unique().over("person") == 1,
    )
    assert correct_faces["identity"].n_unique() >= 30
    assert correct_faces.join(after, ["face_id", "identity"], "anti").is_empty()
    assert after.filter(dropped="corrected")["face_id"].to_list() == [dropped_id]
    assert after.filter(identity="Team lead").height >= 10
    assert after.filter(dropped="forgotten").height >= 8
    boxes = [rows.filter(source="group.png")[BOX_COLUMNS] for rows in (first, after)]
    assert np.allclose(*boxes, atol=1)
    assert read_models(project) == models

    assert run_cli("export", project, "--format=recordio", "--to", tmp_path / "after") == 0
    old, new = (pl.read_parquet(tmp_path / name / "faces.parquet") for name in ("before", "after"))
    assert new.join(old, ["face_id", "split"], "anti").is_empty()
    # A corrected identity that was on both sides is withheld.
    assert old.join(correct_faces, "face_id", "semi").join(new, "face_id", "anti").is_empty()


def test_forget_erases_the_released_event_log_before_or_after_a_clean(run_released, tmp_path):
    photos = save_people(tmp_path / "photos", [1, 2], [1, 2])
    released_project = tmp_path / "old"
    run_released(["clean", photos, "--out", released_project, "--models", fetch_opencv_models()])
    identity = read_manifest(released_project).filter(source="s1/1.png")["identity"].item()
    upgraded_project = copy_project(released_project, tmp_path)
    run_clean(photos, upgraded_project)

    for project in (released_project, upgraded_project):
        crop_paths = (project / "dataset/faces" / identity).iterdir()
        traces = [path.read_bytes()[-200:-136] for path in crop_paths]
        assert len(traces) == 2
        assert CONTACT_SHEET_PREFIX in read_all_bytes(project)
        assert is_on_any_canvas(project, load_face(1))
        assert run_cli("forget", project, "--identity", identity) == 0
        assert not is_on_any_canvas(project, load_face(1))
        stored = read_all_bytes(project)
        assert not any(trace in stored for trace in [CONTACT_SHEET_PREFIX, *traces])
        kept_faces = read_manifest(project).drop_nulls("identity")
        assert kept_faces["source"].to_list() == ["s2/1.png", "s2/2.png"]


def read_models(project):
    return json.loads((project / "dataset/run.json").read_text())["models"]
