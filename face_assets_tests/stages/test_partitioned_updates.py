"""After a small change of a partitioned project, only the affected faces are clustered again."""

from functools import partial

import numpy as np
import polars as pl
import pytest

from face_assets.clustering import steps
from face_assets.clustering.metrics import compute_clustering_metrics
from face_assets.clustering.partitioned import buckets, partitions, tasks, updates
from face_assets.schemas import PASS_CANDIDATES
from face_assets.stages.support import incremental
from face_assets.stages.support.assignments import PASS_MEMBERS_FILE_NAME
from face_assets.utils.threads import limit_native_threads
from face_assets_tests.support.embedding_stages import EmbeddingProject
from face_assets_tests.support.embeddings import generate_embeddings

EMBEDDINGS, LABELS = generate_embeddings([1] * 200 + [3] * 200 + [8] * 50, genuine_cosine=0.65)
NEW_PERSON = 449
IS_NEW = (np.arange(len(LABELS)) < 8) | (LABELS == NEW_PERSON)


@pytest.fixture
def project(monkeypatch, tmp_path):
    monkeypatch.setattr(steps, "MAX_SINGLE_SHARD_FACES", 0)
    monkeypatch.setattr(partitions, "MAX_UNPARTITIONED_SIZE", 100)
    monkeypatch.setattr(buckets, "BUCKET_WEIGHT", 64)
    monkeypatch.setattr(buckets, "MAX_LINKING_WEIGHT", 4)
    monkeypatch.setattr(updates, "CALIBRATION_FACE_COUNT", 150)
    project = EmbeddingProject(tmp_path)
    write_faces(project, "shard_0", np.flatnonzero(~IS_NEW))
    with limit_native_threads():
        yield project


@pytest.fixture
def clustered_face_counts(monkeypatch):
    """The number of faces that each task of merge or prune receives."""
    counts = []

    def count_faces(function, dataset, *arguments):
        counts.append(len(dataset))
        return function(dataset, *arguments)

    for name in ("merge_clusters", "prune_clusters"):
        monkeypatch.setattr(tasks, name, partial(count_faces, getattr(tasks, name)))
    return counts


def write_faces(project, shard, rows):
    project.write_shard(shard, rows, EMBEDDINGS[rows])


def compute_bcubed_f(assignments):
    true_labels = pl.Series(LABELS[assignments["number"]])
    return compute_clustering_metrics(assignments["cluster"], true_labels)["bcubed_f"]


def test_an_addition_is_as_accurate_as_a_full_run(project, clustered_face_counts):
    project.run_stages(round_count=2)
    write_faces(project, "shard_1", np.flatnonzero(IS_NEW))
    clustered_face_counts.clear()

    updated = project.run_stages(round_count=2)

    assert len(clustered_face_counts) == 4
    assert max(clustered_face_counts) < len(LABELS) / 3
    assert updated.filter(LABELS == NEW_PERSON)["cluster"].n_unique() == 1
    pass_directory = project.root / "pruned_2/pass_01"
    members = np.load(pass_directory / PASS_MEMBERS_FILE_NAME)
    candidates = pl.read_parquet(pass_directory / PASS_CANDIDATES.file_name)
    assert set(members) == set(candidates["cluster"])
    assert updated["confidence"].min() > 0
    assert compute_bcubed_f(updated) > compute_bcubed_f(project.run_stages(False, 2)) - 0.002


def test_copies_removals_and_changed_embeddings_are_followed(project, clustered_face_counts):
    old_rows = np.flatnonzero(~IS_NEW)
    first, second = (np.flatnonzero(~IS_NEW & (person == LABELS)) for person in (447, 448))
    copy_number = len(LABELS)
    project.run_stages()

    def get_cluster(assignments, number):
        return assignments.filter(number=number)["cluster"].item()

    project.write_shard("shard_1", [copy_number], EMBEDDINGS[first[:1]])
    assert project.run_stages()["duplicate_of"].count() == 1

    remaining_rows = old_rows[old_rows != first[0]]
    embeddings = EMBEDDINGS.copy()
    embeddings[[first[1], second[1]]] = EMBEDDINGS[[second[1], first[1]]]
    project.write_shard("shard_0", remaining_rows, embeddings[remaining_rows])
    updated = project.run_stages()

    assert max(clustered_face_counts[2:]) < len(LABELS) / 2
    assert updated["duplicate_of"].count() == 0
    assert get_cluster(updated, copy_number) == get_cluster(updated, first[2])
    assert get_cluster(updated, first[1]) == get_cluster(updated, second[2])


def test_changes_add_up_to_a_full_run(monkeypatch, project, clustered_face_counts):
    monkeypatch.setattr(incremental, "MAX_CHANGED_FRACTION", 3 / len(LABELS))
    for removed_count in (0, 2, 4):
        write_faces(project, "shard_0", np.arange(removed_count, len(LABELS)))
        project.run_stages()
    merge_counts = clustered_face_counts[::2]
    assert merge_counts[1] < len(LABELS) / 2
    assert merge_counts[2] == len(LABELS) - 4
