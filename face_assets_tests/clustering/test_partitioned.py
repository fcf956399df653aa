"""The steps on a large collection, with their size limits scaled down."""

import pickle

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from face_assets.clustering import neighbor_index
from face_assets.clustering.clusters import NO_CLUSTER
from face_assets.clustering.embedding_dataset import create_in_memory_dataset
from face_assets.clustering.impostors import estimate_impostor_statistics
from face_assets.clustering.metrics import compute_clustering_metrics
from face_assets.clustering.partitioned import buckets, canopies, partitions
from face_assets.clustering.partitioned.canopy_pass import create_links
from face_assets.clustering.partitioned.workspace import Workspace
from face_assets.clustering.search import SearchResult
from face_assets.clustering.steps import run_merge_step, run_prune_step
from face_assets.config import ClusteringSettings
from face_assets.operations.embedding_clustering import cluster_embeddings
from face_assets.utils.threads import limit_native_threads
from face_assets_tests.support.embeddings import generate_embeddings

FACE_COUNTS = [1] * 300 + [2] * 200 + [3] * 100 + [8] * 60 + [40] * 8
GIBIBYTE = 2**30


@pytest.fixture(autouse=True)
def _small_limits(monkeypatch):
    monkeypatch.setattr(partitions, "MAX_UNPARTITIONED_SIZE", 100)
    monkeypatch.setattr(partitions, "MAX_PARTITION_SIZE", 700)
    monkeypatch.setattr(canopies, "MAX_REGION_SIZE", 600)
    monkeypatch.setattr(canopies, "MIN_TASKS_PER_CORE", 0)
    with limit_native_threads():
        yield


def run_steps(embeddings, workspace, previous_round=None):
    dataset = create_in_memory_dataset(embeddings)
    impostors = estimate_impostor_statistics(dataset.sample_embeddings(512), 0)
    singletons = SearchResult(np.arange(len(dataset)), np.zeros(len(dataset), bool))
    arguments = impostors, ClusteringSettings()
    merged = run_merge_step(
        dataset, singletons, *arguments, previous_round=previous_round, workspace=workspace
    )
    return merged, run_prune_step(dataset, merged, *arguments, workspace=workspace)


def compute_bcubed_f(assignments, labels):
    identities = pl.Series(assignments.inherited_cluster_indices).replace(NO_CLUSTER, None)
    return compute_clustering_metrics(identities, pl.Series(labels))["bcubed_f"]


@pytest.mark.parametrize("embedding_dim", [128, 320])
def test_partitions_keep_the_accuracy_of_exact_search(monkeypatch, tmp_path, embedding_dim):
    embeddings, labels = generate_embeddings(FACE_COUNTS, embedding_dim)
    exact, exact_pruned = run_steps(embeddings, None)
    monkeypatch.setattr(neighbor_index, "MAX_EXACT_CPU_ROWS", 300)
    monkeypatch.setattr(canopies, "COARSE_SCAN_COUNT", 50)
    monkeypatch.setattr(canopies, "FINE_SCAN_COUNT", 200)

    merged, pruned = run_steps(embeddings, Workspace(tmp_path, GIBIBYTE))

    assert exact.cluster_buckets is None
    assert len(set(merged.cluster_buckets)) > 3
    assert compute_bcubed_f(pruned, labels) > compute_bcubed_f(exact_pruned, labels) - 0.005
    assert list(tmp_path.iterdir()) == []


def test_tasks_may_be_pickled_repeated_and_reordered(tmp_path):
    def map_like_workers(function, items):
        tasks = [pickle.dumps((function, item)) for item in items]
        task_counts.append(len(tasks))
        for task in [*reversed(tasks), *tasks]:
            function, item = pickle.loads(task)
            results.append(pickle.loads(pickle.dumps(function(item))))
        return iter(results[len(results) - len(tasks) :])

    task_counts, results = [], []
    embeddings, _ = generate_embeddings(FACE_COUNTS)
    _, expected = run_steps(embeddings, Workspace(tmp_path, GIBIBYTE))
    workspace = Workspace(tmp_path, 64 * GIBIBYTE, map_like_workers, map_like_workers)
    _, pruned = run_steps(embeddings, workspace)

    assert min(task_counts) > 1
    assert np.array_equal(pruned.cluster_indices, expected.cluster_indices)
    assert np.array_equal(pruned.confidence, expected.confidence)


def test_copies_are_found_and_a_later_round_keeps_them(tmp_path):
    embeddings, labels = generate_embeddings([4] * 250)
    copied_rows = np.r_[np.arange(50), np.zeros(30, int)]
    embeddings = np.vstack([embeddings, embeddings[copied_rows]])
    labels = np.r_[labels, labels[copied_rows]]
    workspace = Workspace(tmp_path, GIBIBYTE)

    merged, _ = run_steps(embeddings, workspace)
    later, later_pruned = run_steps(embeddings, workspace, previous_round=merged)

    assert np.array_equal(merged.original_rows[1000:], merged.original_rows[copied_rows])
    assert merged.is_original.sum() == 1000
    assert np.array_equal(later.original_rows, merged.original_rows)
    assert compute_bcubed_f(later_pruned, labels) > 0.99


@pytest.mark.parametrize(
    "embeddings",
    [np.ones((1300, 8)), generate_embeddings([900])[0], generate_embeddings([1] * 900)[0]],
    ids=["identical", "one_person", "singletons"],
)
def test_an_extreme_collection_has_the_identities_of_exact_search(monkeypatch, embeddings):
    partitioned = cluster_embeddings(embeddings)
    monkeypatch.setattr(partitions, "MAX_UNPARTITIONED_SIZE", len(embeddings))
    exact = cluster_embeddings(embeddings)
    assert partitioned.metrics["identities"] == pytest.approx(exact.metrics["identities"], rel=0.01)


def test_the_memory_limit_decides_the_partition_size_only_when_it_is_low(monkeypatch):
    monkeypatch.setattr(partitions, "MIN_PARTITION_SIZE", 10)
    monkeypatch.setattr(partitions, "get_core_count", lambda: 2)
    dataset = create_in_memory_dataset(generate_embeddings([1] * 1400)[0])

    def list_sizes(memory_limit):
        workspace = Workspace(None, memory_limit)
        with partitions.open_partitions(dataset, np.arange(1400) // 10, workspace) as opened:
            return [size for _, size in opened.map_datasets(len, np.ones(1400, bool))]

    assert list_sizes(GIBIBYTE) == list_sizes(100 * GIBIBYTE) == [700, 700]
    assert sum(list_sizes(2**21)) == 1400
    assert 2 * max(list_sizes(2**21)) * partitions.TASK_BYTES_PER_VALUE * 128 < 2**20


@settings(max_examples=25, derandomize=True, deadline=None)
@given(seed=st.integers(0, 2**16), canopy_count=st.integers(1, 3000))
def test_no_bucket_divides_a_canopy_or_a_required_cluster(seed, canopy_count):
    rng = np.random.default_rng(seed)
    root_rows = rng.integers(canopy_count, size=3000)
    required_clusters = rng.integers(30_000, size=3000)
    link_ends = rng.integers(3000, size=(2, 200))
    links = create_links(*link_ends, rng.normal(size=200))

    bucket_indices = buckets.assign_buckets(canopies.Canopies(root_rows, links), required_clusters)

    for groups in (root_rows, required_clusters):
        assert len(set(zip(groups, bucket_indices, strict=True))) == len(set(groups))
