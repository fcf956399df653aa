"""A row refers to what the user saw when writing it."""

import hashlib
import json

import numpy as np
import polars as pl
import pytest

from face_assets.publishing.corrections.anchors import record_face_keys
from face_assets.publishing.corrections.corrector import apply_corrections
from face_assets.publishing.corrections.parser import read_corrections

REVIEW_ID = "20270101T120000-abcdef"


def build_photo_hash(name):
    return name.removesuffix("_copy").zfill(20)


def build_faces(**photos):
    """Each photo is (cluster or the photo that it duplicates, direction of its embedding)."""
    rows = []
    for index, (name, (outcome, direction)) in enumerate(photos.items()):
        is_duplicate = isinstance(outcome, str)
        row = {"face_id": f"{name}_0", "source": name, "sha256": build_photo_hash(name)}
        row |= {"cluster": None if is_duplicate else outcome, "confidence": 1 - index / 100}
        row |= {"duplicate_of": f"{outcome}_0" if is_duplicate else None, "direction": direction}
        rows.append(row | {"dropped": "duplicate" if is_duplicate else None})
    return pl.DataFrame(
        rows, schema_overrides=dict.fromkeys(["duplicate_of", "dropped"], pl.String)
    )


def publish_faces(directory, faces):
    manifest = faces.with_columns(identity=pl.format("person{}", "cluster"))
    manifest.write_parquet(directory / "manifest.parquet")


def correct_faces(directory, faces, *lines):
    """Publish the corrected faces, and return the result and each photo's cluster or reason."""
    if not (directory / "manifest.parquet").exists():
        publish_faces(directory, faces)
    (directory / "corrections.csv").write_text("\n".join(["action,face,target,review_id", *lines]))
    directions = dict(faces["face_id", "direction"].rows())
    result = apply_corrections(
        faces,
        read_corrections(directory / "corrections.csv"),
        lambda face_ids: np.eye(4)[[directions[face_id] for face_id in face_ids]],
        directory / "manifest.parquet",
        directory / "anchors.json",
    )
    publish_faces(directory, result.faces)
    rows = result.faces["source", "cluster", "dropped"].rows()
    return result, {source: dropped or cluster for source, cluster, dropped in rows}


@pytest.fixture
def faces():
    return build_faces(a=(0, 0), b=(0, 0), c=(1, 1), near=("a", 0), a_copy=("a", 0))


def test_an_identity_is_not_represented_by_a_face_that_an_earlier_row_moved(tmp_path, faces):
    result, _ = correct_faces(tmp_path, faces, "move,a,person1", "name,person0,Ann")
    assert result.given_names == {0: "Ann"}


def test_a_later_row_is_bound_to_the_dataset_of_its_own_time(tmp_path, faces):
    lines = ["merge,person0,person0", "move,a,person1"]
    correct_faces(tmp_path, faces, *lines)
    result, _ = correct_faces(tmp_path, faces, *lines, "name,person0,Ann")
    assert result.given_names == {0: "Ann"}


@pytest.mark.parametrize("duplicate", ["near", "a_copy"])
def test_dropping_a_duplicate_keeps_its_original_and_is_reported(tmp_path, faces, duplicate):
    result, outcomes = correct_faces(tmp_path, faces, f"drop,{duplicate}")
    assert (outcomes["a"], outcomes[duplicate]) == (0, "duplicate")
    assert len(result.ineffective_corrections) == 1


def test_moving_a_duplicate_restores_it_as_a_face_of_its_own(tmp_path, faces):
    result, outcomes = correct_faces(tmp_path, faces, "move,near,c", "move,a_copy,b")
    assert (outcomes["a"], outcomes["near"], outcomes["a_copy"]) == (0, 1, "duplicate")
    assert result.faces["duplicate_of"].count() == 1
    assert [row.face for row in result.ineffective_corrections] == ["a_copy"]
    _, outcomes = correct_faces(tmp_path, faces, "move,near,c", "drop,near")
    assert (outcomes["a"], outcomes["near"]) == (0, "corrected")


def test_a_dropped_face_stays_dropped_when_a_better_copy_arrives(tmp_path, faces):
    correct_faces(tmp_path, faces, "drop,c")
    _, outcomes = correct_faces(tmp_path, build_faces(c=("better", 1), better=(1, 1)), "drop,c")
    assert outcomes["better"] == "corrected"


def test_anchors_of_an_earlier_version_keep_their_meaning(tmp_path, faces):
    anchors = {hashlib.sha256(b"near").hexdigest(): [f"{build_photo_hash('near')}_0"]}
    (tmp_path / "anchors.json").write_text(json.dumps(anchors))
    for _ in range(2):
        assert correct_faces(tmp_path, faces, "drop,near")[1]["a"] == "corrected"


def test_an_edit_survives_a_run_that_publishes_its_face_under_another_id(tmp_path, faces):
    record_face_keys(tmp_path / "anchors.json", {"old_0": f"{build_photo_hash('c')}_0"})
    lines = [f"drop,old_0,,{REVIEW_ID}", f"drop,deleted_0,,{REVIEW_ID}"]
    result, outcomes = correct_faces(tmp_path, faces, *lines)
    assert outcomes["c"] == "corrected"
    assert [row.face for row in result.ineffective_corrections] == ["deleted_0"]


@pytest.mark.parametrize("line", ["separate,x,a", "split,x,a"])
def test_new_photos_of_two_separated_people_stay_apart(tmp_path, line):
    photos = {"a": (0, 0), "b": (0, 0), "c": (0, 0), "x": (0, 1)}
    correct_faces(tmp_path, build_faces(**photos), f"{line},{REVIEW_ID}")
    faces = build_faces(**photos, new_a=(0, 0), new_x=(0, 1))
    _, outcomes = correct_faces(tmp_path, faces, f"{line},{REVIEW_ID}")
    assert outcomes["new_a"] == outcomes["a"] != outcomes["x"] == outcomes["new_x"]


@pytest.mark.parametrize(("review_id", "expected"), [(REVIEW_ID, "corrected"), ("", 0)])
def test_only_a_row_of_the_review_app_extends_to_similar_faces(tmp_path, review_id, expected):
    faces = build_faces(a=(0, 0), b=(0, 0), c=(0, 0), x=(0, 1), y=(0, 1))
    _, outcomes = correct_faces(tmp_path, faces, f"reject,x,a,{review_id}")
    assert outcomes == {"a": 0, "b": 0, "c": 0, "x": "corrected", "y": expected}


def test_a_merge_overrules_a_cannot_link_only_by_naming_its_faces(tmp_path):
    lines = [f"separate,a,x,{REVIEW_ID}", f"merge,a,b,{REVIEW_ID}"]
    clustered_again = build_faces(a=(0, 0), b=(1, 2), x=(1, 1), y=(1, 1))
    _, outcomes = correct_faces(tmp_path, clustered_again, *lines)
    assert outcomes["a"] == outcomes["b"] != outcomes["x"] == outcomes["y"]
    _, outcomes = correct_faces(tmp_path, clustered_again, *lines, f"merge,x,a,{REVIEW_ID}")
    assert len(set(outcomes.values())) == 1
