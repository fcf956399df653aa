# ruff: noqa: F811
import io
import json

import numpy as np
import polars as pl
import pytest
from PIL import Image

import face_assets
from face_assets.publishing.file_inventory import list_files
from face_assets.sources.recordio import RecordIOSource
from face_assets.sources.remote.filesystems import open_filesystem
from face_assets_tests.support.material import fetch_orl_photos
from face_assets_tests.support.projects import copy_project, read_manifest, run_cli
from face_assets_tests.support.s3 import ACCESS_KEY, s3_bucket  # noqa: F401


@pytest.fixture
def project(orl_project, tmp_path):
    return copy_project(orl_project, tmp_path)


def test_datasets_loads_the_parquet_export_with_its_embeddings(project, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("face_assets.publishing.exports.parquet.FACES_PER_FILE", 200)
    import datasets

    destination = tmp_path / "export"
    options = ["--format=parquet", "--validation=0.25", "--embeddings"]
    assert run_cli("export", project, "--to", destination, *options) == 0
    splits = datasets.load_dataset(str(destination), cache_dir=str(tmp_path / "cache"))

    faces = read_manifest(project).drop_nulls("identity")
    faces = faces.join(face_assets.open_project(project).read_embeddings(), "face_id")
    faces = faces.join(pl.read_parquet(destination / "faces.parquet"), "face_id")
    expected_rows = faces.rows_by_key("face_id", named=True, unique=True)
    assert {split: len(rows) for split, rows in splits.items()} == dict(
        faces["split"].value_counts().rows()
    )
    for row in [*splits["train"], *splits["validation"]]:
        expected = expected_rows[row["face_id"]]
        assert (row["label"], row["identity"]) == (expected["class"], expected["identity"])
        assert row["embedding"] == list(expected["embedding"])
        assert (
            row["image"].tobytes() == Image.open(project / "dataset" / expected["crop"]).tobytes()
        )

    card = (destination / "README.md").read_text()
    assert json.loads((project / "dataset/run.json").read_text())["models"]["detector"] in card
    assert f"| train | 30 | {len(splits['train'])} |" in card
    assert str(fetch_orl_photos().parent) not in card


@pytest.mark.parametrize(("crop_size", "margin"), [(224, 0), (168, 0.25)])
def test_a_warped_crop_has_the_standard_crop_at_its_center(project, tmp_path, crop_size, margin):
    destination = tmp_path / "export"
    options = ["--format=recordio", "--max-faces=2", "--crop-size", crop_size, "--margin", margin]
    assert run_cli("export", project, "--to", destination, *options) == 0
    assert (destination / "property").read_text().endswith(f",{crop_size},{crop_size}")
    faces = read_manifest(project).join(pl.read_parquet(destination / "faces.parquet"), "face_id")
    source = RecordIOSource(destination / "train.rec")
    border = crop_size * margin / (1 + 2 * margin)
    center = (border, border, crop_size - border, crop_size - border)
    errors = []
    for path, crop in zip(source.list_files()["path"], faces.sort("face_id")["crop"], strict=True):
        image = Image.open(io.BytesIO(source.read_file(path)))
        assert image.size == (crop_size, crop_size)
        expected = Image.open(project / "dataset" / crop).reduce(2)
        errors.append(np.subtract(image.resize((56, 56), Image.BOX, center), expected, dtype=float))
    assert np.abs(errors).mean() < 1.5


@pytest.mark.parametrize("export_format", ["folders", "recordio", "webdataset", "parquet", "pairs"])
def test_an_export_to_s3_has_the_files_of_a_local_one(project, tmp_path, s3_bucket, export_format):
    url = f"{s3_bucket.url}/export[1]"
    options = ["--format", export_format, "--min-faces=10", "--max-faces=4", "--validation=0.1"]
    if export_format == "folders":
        options.append("--max-faces=1")
    for destination in (tmp_path / "export", url):
        assert run_cli("export", project, "--to", destination, *options) == 0
    filesystem, path = open_filesystem(url)
    names = [name.removeprefix(f"{path}/") for name in filesystem.find(path)]
    assert sorted(names) == sorted(list_files(tmp_path / "export"))
    for name in set(names) - {"export.json", "faces.parquet"}:
        assert filesystem.cat_file(f"{path}/{name}") == (tmp_path / "export" / name).read_bytes()
    assert run_cli("export", project, "--to", url, *options) == 1


def test_a_refused_upload_leaves_no_files_and_no_split(project, s3_bucket, capsys):
    s3_bucket.denied_keys.add("export/export.json")
    url = f"{s3_bucket.url}/export"
    assert run_cli("export", project, "--format=recordio", "--validation=0.5", "--to", url) == 1
    message = capsys.readouterr().err
    assert f"{url}. Permission denied" in message
    assert ACCESS_KEY not in message
    filesystem, path = open_filesystem(url)
    assert not filesystem.find(path)
    assert not list((project / "ledgers/exports").glob("*.parquet"))
