import builtins
import errno
import io
import json
import os
import shutil
from pathlib import Path

import onnx
import pytest

from face_assets_tests.support.material import fetch_opencv_models
from face_assets_tests.support.photos import load_face, save_people
from face_assets_tests.support.projects import (
    get_identities_by_source,
    run_clean,
)

pytestmark = pytest.mark.usefixtures("direct_runs")


def test_an_edit_that_keeps_size_and_time_is_noticed(workspace):
    path = workspace.photos / "guest.bmp"
    load_face(1, 9).save(path)
    found, status = get_identities_by_source(workspace.clean_photos()), path.stat()
    assert found["guest.bmp"] == found["s1/1.png"]
    load_face(2, 9).save(path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert path.stat().st_size == status.st_size
    assert get_identities_by_source(workspace.clean_photos())["guest.bmp"] == found["s2/1.png"]


def test_run_json_follows_every_setting(workspace):
    workspace.clean_photos("--set", "watch.settle_seconds=7")
    run = json.loads((workspace.project / "dataset/run.json").read_text())
    assert run["settings"]["watch"]["settle_seconds"] == 7


def test_changed_external_weights_count_as_another_model(tmp_path):
    photos, bundle = save_people(tmp_path / "photos", [1, 2], [1, 2]), tmp_path / "bundle"
    shutil.copytree(fetch_opencv_models(), bundle)
    [path] = bundle.glob("*sface*")
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="weights.bin")

    def read_embeddings():
        run_clean(photos, tmp_path / "project", models=bundle)
        return (
            tmp_path / "project/stages/round_1/embeddings/shard_00000/embeddings.parquet"
        ).read_bytes()

    before, weights = read_embeddings(), bytearray((bundle / "weights.bin").read_bytes())
    middle = len(weights) // 2
    weights[middle : middle + 50_000] = bytes(50_000)
    (bundle / "weights.bin").write_bytes(weights)
    assert read_embeddings() != before


def test_a_drive_without_inode_numbers_lists_every_file(workspace, monkeypatch):
    real_stat = os.stat

    def stat_without_inode(*arguments, **options):
        fields, extras = real_stat(*arguments, **options).__reduce__()[1]
        return os.stat_result((fields[0], 0, *fields[2:]), extras)

    save_people(workspace.photos, [7], [1])
    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", stat_without_inode)
        assert workspace.clean_photos()["source"].n_unique() == 31


def test_a_transient_read_error_on_a_large_file_is_retried(workspace, monkeypatch):
    path = workspace.photos / "large.bmp"
    load_face(1, 9).resize((2300, 2800)).save(path)

    class FailingFile(io.FileIO):
        def read(self, *_):
            raise OSError(errno.EIO, os.strerror(errno.EIO))

    def open_file(self, *arguments, **options):
        return FailingFile(self) if self == path else builtins.open(self, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", open_file)
        row = workspace.clean_photos().filter(source="large.bmp")
    assert row["dropped", "detail"].row(0) == ("unreadable", "Input/output error")
    assert get_identities_by_source(workspace.clean_photos())["large.bmp"]
