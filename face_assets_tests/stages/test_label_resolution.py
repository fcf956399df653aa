from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from face_assets.clustering.embedding_dataset import create_in_memory_dataset
from face_assets.label_cleaning.label_names import format_labels
from face_assets.stages.support.label_resolution import LabelInputs, resolve_labels
from face_assets.storage.forgotten_registry import hash_name
from face_assets.utils.arrays import l2_normalize

EMBEDDING_DIM = 128


def resolve_directories(tmp_path, people_by_directory, format_labels=None, **changes):
    """Return each directory's label. It has a photo for each of its people, or two of one."""
    rows = [
        (f"{directory}/{index}.jpg", person, (format_labels or {}).get(directory))
        for directory, people in people_by_directory.items()
        for index, person in enumerate(people if isinstance(people, list) else [people] * 2)
    ]
    schema = {"source": pl.String, "cluster": pl.Int64, "label": pl.String}
    faces = pl.DataFrame(rows, schema, orient="row")
    rng = np.random.default_rng(0)
    embeddings = rng.standard_normal((100, EMBEDDING_DIM))[faces["cluster"]]
    embeddings = l2_normalize(embeddings + 0.8 * rng.standard_normal(embeddings.shape))
    files = faces.select("source", "label", shard=pl.lit("shard_00000"))
    inputs = LabelInputs(
        files, ["photos"], None, "", "auto", False, set(), tmp_path / "labels.json"
    )
    dataset = create_in_memory_dataset(embeddings.astype(np.float32))
    resolved = resolve_labels(replace(inputs, **changes), faces, dataset)
    labels = dict(resolved.files["source", "claimed_name"].rows())
    return [labels.get(f"{directory}/0.jpg") for directory in people_by_directory]


@pytest.mark.parametrize(
    ("people_by_directory", "expected"),
    [
        ({"A": 1, "B": 2}, "A B"),
        ({"train/A": 1, "train/B": 2}, "A B"),
        ({"train/A": 1, "train/B": 2, "val/A": 1, "val/B": 2}, "A B A B"),
        ({"A/v1": 1, "A/v2": 1, "B/v1": 2, "B/v2": 2}, "A A B B"),
        ({"A/v1": 1, "A/v2": 1, "A/v3": 3, "A/v4": 4}, "A A A A"),
        ({"A/images": 1, "B/images": 2}, "A B"),
        ({"x/1": 1, "x/2": 2, "y/1": 3, "y/2": 4}, "1 2 1@y 2@y"),
        ({"x/train/A/v1": 1, "x/train/A/v2": 1, "x/train/B/v1": 2}, "A A B"),
        ({"A": [1] * 5, "B/more": 2, "B/other": 3}, "A B B"),
        ({"set.tar.gz/set/A": 1, "set.tar.gz/set/B": 2}, "A B"),
        ({"A.zip": 1, "B.ZIP": 2}, "A B"),
        ({"A": 1, "B": 2, "backup.zip/A": 1}, "A B A"),
        ({"A": 1, "backup.zip/A": 1, "backup.zip/B": 2}, "A A B"),
        ({"misc": 1, "set.tar/set/A": 2, "set.tar/set/B": 3}, "- A B"),
        ({"x.tar/..": 1, "x.tar/.hidden": 2}, "%2E%2E .hidden"),
        ({"train/A": 1, "train/B": 2, "val/A": [3], "val/B": 2}, "A B A B"),  # label noise
    ],
)
def test_faces_decide_the_level_and_the_equal_names(tmp_path, people_by_directory, expected):
    labels = resolve_directories(tmp_path, people_by_directory)
    assert [label or "-" for label in labels] == expected.split()


def test_level_is_kept_unless_the_setting_overrides_it(tmp_path):
    nested = {"A/x": 1, "A/y": 2, "B/z": 3}
    assert resolve_directories(tmp_path, {"A": 1, "B": 3}) == ["A", "B"]
    assert resolve_directories(tmp_path, nested) == ["A", "A", "B"]
    assert resolve_directories(tmp_path, nested, label_level=2) == ["x", "y", "z"]


def test_level_is_not_kept_on_the_evidence_of_one_name(tmp_path):
    assert resolve_directories(tmp_path, {"train/A": 1}) == ["train"]
    assert resolve_directories(tmp_path, {"train/A": 1, "train/B": 2}) == ["A", "B"]


def test_project_of_an_earlier_release_keeps_level_1(tmp_path):
    nested = {"A/x": 1, "A/y": 2}
    assert resolve_directories(tmp_path, nested, has_top_level_labels=True) == ["A", "A"]


def test_each_source_has_its_own_level_or_format_labels(tmp_path):
    people = {"a/A": 1, "a/B": 2, "b/train/A": 1, "b/train/C": 3, "c/0.tar": 4, "c/1.tar": 5}
    people |= {"c/2.tar": [6]}
    format_labels = {"c/0.tar": "AC/DC", "c/1.tar": "B"}
    labels = resolve_directories(tmp_path, people, format_labels, source_names=["a", "b", "c"])
    assert labels == ["A", "B", "A", "C", "AC%2FDC", "B@c", None]


def test_directories_beside_labeled_shards_keep_their_labels(tmp_path):
    people = {"A": 1, "0.tar": [2] * 9, "1.tar": 3}
    assert resolve_directories(tmp_path, people, {"0.tar": "7"}) == ["A", "7", None]


@pytest.mark.parametrize(
    ("shards", "expected"),
    [
        (["train-0.tar", "train-1.tar", "validation-0.tar"], ["0", "0", "0@validation"]),
        (["x/0.parquet", "x/1.parquet", "y/0.parquet"], ["0", "0", "0@y"]),
    ],
)
def test_splits_and_directories_of_shards_may_number_from_0(tmp_path, shards, expected):
    people = dict(zip(shards, [1, 1, 2], strict=True))
    assert resolve_directories(tmp_path, people, dict.fromkeys(shards, "0")) == expected


def test_source_that_is_named_like_a_directory_of_the_first_stays_apart(tmp_path):
    people = {"a/train/1": 1, "a/train/2": 2, "train/1": 3, "train/2": 4}
    labels = resolve_directories(tmp_path, people, source_names=["a", "train"])
    assert labels == ["1", "2", "1@train_2", "2@train_2"]


def test_new_source_shares_a_forgotten_name_even_with_its_own_scheme(tmp_path):
    people = {"a/1": 1, "a/2": 2, "b/1": 3, "b/2": 4}
    options = {"source_names": ["a", "b"], "forgotten_name_hashes": {hash_name("2")}}
    assert resolve_directories(tmp_path, people, **options) == ["1", "2", "1@b", "2"]


@given(
    st.lists(
        st.tuples(
            st.text("aA./%2F@_\0", min_size=1, max_size=4), st.sampled_from(["", "a", "a/a", "a_a"])
        ),
        unique=True,
    )
)
def test_labels_from_a_file_are_distinct_and_safe_directory_names(names):
    labels = format_labels((name, qualifier, False) for name, qualifier in names)
    assert len({label.casefold() for label in labels}) == len(names)
    assert not any("/" in label or "\0" in label or label.startswith(".") for label in labels)
