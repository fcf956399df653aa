import io
import json
import os
from pathlib import Path

import pytest
from PIL import Image

from face_assets.errors import InputError, SettingsError
from face_assets.operations.ingestion import resolve_setting_changes, scan_project
from face_assets.operations.listing import list_photos
from face_assets.sources.factory import open_source
from face_assets_tests.support.containers import write_archive, write_image_parquet


def test_options_merge_with_settings_and_paths_become_absolute(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = {"amc": {"cleaner": Path("cleaner.pt"), "source": ""}}
    changes = resolve_setting_changes(settings, pairs="pairs.txt", models="opencv", rounds=None)
    assert changes == {
        "amc.cleaner": str(tmp_path / "cleaner.pt"),
        "amc.source": "",
        "verification.pairs": str(tmp_path / "pairs.txt"),
        "models": "opencv",
    }


@pytest.mark.parametrize("name", ["[2019]", "a*b?", "s3:", "~no-such-user"])
def test_directory_name_is_not_interpreted(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    changes = resolve_setting_changes(None, photos=[name])
    assert json.loads(changes["photos"]) == [str(tmp_path / name)]


def test_recordio_source_implies_labels_and_alignment(tmp_path):
    path = tmp_path / "train.rec"
    path.touch()
    assert resolve_setting_changes(None, photos=path)["labels"] == "folders"
    with pytest.raises(SettingsError, match="--no-aligned has no effect"):
        resolve_setting_changes(None, photos=path, aligned=False)


def test_source_with_images_only_in_the_trash_raises_with_the_setting(tmp_path):
    trash_directory = tmp_path / ".Trash"
    trash_directory.mkdir()
    os.mkfifo(trash_directory / "a_pipe")
    Image.new("RGB", (64, 64)).save(trash_directory / "photo.jpg")
    with pytest.raises(InputError, match="include_system_directories=true"):
        list_photos(open_source(tmp_path))


def test_source_without_a_readable_image_raises_with_the_most_common_problem(tmp_path):
    (tmp_path / "notes.txt").write_text("notes")
    os.mkfifo(tmp_path / "photo.jpg")
    with pytest.raises(InputError, match="most common problem: not a regular file"):
        list_photos(open_source(tmp_path))


@pytest.fixture
def collection(tmp_path, monkeypatch):
    """Labeled containers and unlabeled photos. A scan of them looks for no model."""
    monkeypatch.setattr("face_assets.operations.scan_validation.find_bundle", lambda *_: None)
    Image.new("RGB", (64, 64)).save(buffer := io.BytesIO(), "JPEG")
    photo = buffer.getvalue()
    for name in ("hub", "mixed/2024", "album/2024", "zipped"):
        (tmp_path / name).mkdir(parents=True)
    files = {f"{index}.jpg": photo for index in range(3)}
    for name in ("hub", "mixed", "zipped"):
        write_image_parquet(tmp_path / name / "train.parquet", files, [1, 2, 3])
    for name in ("mixed", "album"):
        (tmp_path / name / "2024/a.jpg").write_bytes(photo)
    write_archive(tmp_path / "zipped/trip.zip", {"a.jpg": photo})
    write_archive(tmp_path / "macos.tar", {"._1.jpg": b"attributes", "1.jpg": photo, "1.cls": b"7"})
    return tmp_path


def scan_sources(directory, **changes):
    with scan_project(directory / "project", changes, validate_schedule=print) as store:
        return store.settings


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["hub"], "folders"),
        (["macos.tar"], "folders"),
        (["hub/train.parquet", "macos.tar"], "folders"),
        (["mixed"], "none"),
        (["zipped"], "none"),
        (["hub", "album"], "none"),
    ],
)
def test_format_labels_are_the_default_only_without_other_photos(collection, names, expected):
    photos = [collection / name for name in names]
    assert scan_sources(collection, photos=photos).labels == expected


def test_source_within_an_excluded_source_is_refused(collection):
    with pytest.raises(InputError, match="would exclude everyone"):
        scan_sources(collection, photos=[collection / "album/2024"], exclude=[collection / "album"])
