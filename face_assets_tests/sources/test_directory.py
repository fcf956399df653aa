import os

import pytest

from face_assets.errors import InputError
from face_assets.sources.factory import open_source
from face_assets.sources.system_files import SKIPPED_PROBLEM


def create_files(directory, names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()


def list_problems(source):
    return dict(source.list_files()["source", "problem"].rows())


def test_links_cycles_pipes_and_non_utf8_names_are_listed_once(tmp_path):
    create_files(tmp_path, ["real/a.jpg", "excluded/crop.jpg", os.fsdecode(b"caf\xe9.jpg")])
    link_targets = {"alias": "real", "z": "real", "real/cycle": "..", "dangling": "missing"}
    for name, target in link_targets.items():
        (tmp_path / name).symlink_to(target)
    os.mkfifo(tmp_path / "pipe")
    assert list_problems(open_source(tmp_path, [tmp_path / "excluded"])) == {
        "caf\\xe9.jpg": None,
        "dangling": "No such file or directory",
        "pipe": "not a regular file",
        "real/a.jpg": None,
    }


@pytest.mark.parametrize(("is_included", "problem"), [(False, SKIPPED_PROBLEM), (True, None)])
def test_system_directories_are_skipped_unless_included(tmp_path, is_included, problem):
    create_files(tmp_path, ["#Recycle/a.jpg", "recycled/a.jpg"])
    source = open_source(tmp_path, include_system_directories=is_included)
    assert list_problems(source) == {"#Recycle/a.jpg": problem, "recycled/a.jpg": None}


def test_empty_directory_is_unavailable(tmp_path):
    source = open_source(tmp_path)
    with pytest.raises(InputError, match="is their disk mounted"):
        source.check_available()
    create_files(tmp_path, ["a.jpg"])
    source.check_available()


def test_excluded_paths_may_have_equal_names(tmp_path):
    """A project that is named `dataset` has a directory of that name too."""
    create_files(tmp_path, ["a.jpg", "dataset/export/crop.jpg", "dataset/dataset/crop.jpg"])
    source = open_source(tmp_path, [tmp_path / "dataset", tmp_path / "dataset/dataset"])
    assert list_problems(source) == {"a.jpg": None}


def test_outputs_of_another_project_are_skipped(tmp_path):
    outputs = ["p (1)/dataset/faces/Ann/crop.jpg", "p (1)/stages/aligned_faces/crops.parquet"]
    others = ["p (1)/face-assets.toml", "p (1)/photos/dataset/a.jpg", "dataset/a.jpg"]
    create_files(tmp_path, outputs + others)
    expected = dict.fromkeys(outputs, SKIPPED_PROBLEM) | dict.fromkeys(others)
    assert list_problems(open_source(tmp_path)) == expected
    assert list_problems(open_source(tmp_path / "p (1)/dataset")) == {"faces/Ann/crop.jpg": None}
