import os
import shutil
import struct
import subprocess
import sys

import pytest
from PIL import Image

from face_assets_tests.support.material import fetch_opencv_models
from face_assets_tests.support.photos import load_face, save_people
from face_assets_tests.support.projects import (
    BIN_DIRECTORY,
    run_clean,
    run_cli,
    run_program,
)
from face_assets_tests.support.recordio import write_recordio

PRINT_PEAK_KILOBYTES = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss has another unit")
def test_huge_photos_are_decoded_one_at_a_time(tmp_path):
    photos = save_people(tmp_path / "photos", [1], [1])
    Image.new("RGBA", (144_000_000 // 500, 500)).save(photos / "a.png", compress_level=1)
    shutil.copy(photos / "a.png", photos / "b.png")
    arguments = [
        "scan",
        tmp_path / "project",
        "--photos",
        photos,
        "--models",
        fetch_opencv_models(),
    ]
    run_cli(*arguments)
    environment = os.environ | {"FACE_ASSETS_PROJECT": str(tmp_path / "project")}
    environment["DAGSTER_HOME"] = str(tmp_path / "project/dagster")
    materialize = [
        BIN_DIRECTORY / "dagster",
        "asset",
        "materialize",
        "-m",
        "face_assets.definitions",
    ]
    materialize += ["--select", "stitched_canvases", "--partition", "shard_00000"]
    launcher = [sys.executable, "-c", PRINT_PEAK_KILOBYTES, *materialize]
    assert int(subprocess.check_output(launcher, env=environment)) < 1_500_000  # each takes 0.7 GB


def test_a_long_name_that_is_not_utf8_works_everywhere(tmp_path):
    photos, project = save_people(tmp_path / "photos", [1, 2], [1, 2]), tmp_path / "project"
    name = os.fsdecode(b"\xe9" * 200)
    (photos / "s1/1.png").rename(photos / "s1" / f"{name}.png")
    (photos / "s1").rename(photos / name)
    assert run_clean(photos, project, "--labels", "folders")["identity"].count() == 4
    assert run_cli("explain", project, photos / name / f"{name}.png") == 0
    assert (
        run_cli("export", project, "--format=folders", "--originals", "--to", tmp_path / "out") == 0
    )
    assert run_cli("forget", project, "--photo", photos / name / f"{name}.png") == 0
    assert run_cli("forget", project, "--photo", f"missing{name}") == 1


@pytest.mark.parametrize(
    ("field_offset", "value"), [(4, 2**29 - 1), (4, 9000), (8, 2**31), (4, 24)]
)
@pytest.mark.usefixtures("direct_runs")
def test_a_record_with_a_false_length_gets_a_row(tmp_path, field_offset, value):
    load_face(1).resize((112, 112)).save(tmp_path / "crop.jpg")
    path = write_recordio(tmp_path / "train.rec", [(0, (tmp_path / "crop.jpg").read_bytes())] * 9)
    data = bytearray(path.read_bytes())
    struct.pack_into("<I", data, field_offset, value)
    path.write_bytes(data)
    rows = run_clean(path, tmp_path / "project")
    assert (len(rows), rows.filter(dropped="unreadable").height) == (9, 1)


def test_dagster_records_no_telemetry_under_a_path_with_a_bracket(tmp_path):
    photos, project = save_people(tmp_path / "photos", [1], [1]), tmp_path / "a [1]"
    assert run_cli("scan", project, "--photos", photos, "--models", fetch_opencv_models()) == 0
    environment = {name: os.environ[name] for name in ("PATH",)} | {"HOME": str(tmp_path)}
    environment |= {"FACE_ASSETS_PROJECT": str(project), "DAGSTER_HOME": str(project / "dagster")}
    arguments = ["job", "execute", "-m", "face_assets.definitions", "-j", "scan"]
    run_program("dagster", *arguments, env=environment, check=True)
    assert not any(path.read_bytes() for path in tmp_path.rglob("event.log*"))


def test_another_operating_system_is_refused(monkeypatch, capsys):
    monkeypatch.setattr(sys, "platform", "win32")
    assert run_cli("explain", "project", "photo") == 1
    assert "runs on Linux and macOS" in capsys.readouterr().err
