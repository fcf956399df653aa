from unittest.mock import Mock

import faiss
import numpy as np
import pytest

from face_assets.clustering import neighbor_index
from face_assets.clustering.neighbor_index import (
    MISSING_COSINE,
    BucketedIndex,
    NeighborIndex,
)
from face_assets.utils.arrays import compute_row_dot_products
from face_assets_tests.support.embeddings import generate_embeddings


@pytest.fixture(autouse=True)
def _small_index_limits(monkeypatch):
    monkeypatch.setattr(neighbor_index, "MAX_EXACT_CPU_ROWS", 2048)
    monkeypatch.setattr(neighbor_index, "get_device", lambda: "cpu")


def test_missing_neighbors_are_padded_with_the_excluded_row():
    embeddings, _ = generate_embeddings([2])
    cosines, rows = NeighborIndex(embeddings).find_neighbors(embeddings, 3, np.arange(2))
    assert rows.tolist() == [[1, 0, 0], [0, 1, 1]]
    assert (cosines[:, 1:] == MISSING_COSINE).all()


@pytest.mark.parametrize("index_type", ["ivf", "faiss_gpu", "torch"])
@pytest.mark.parametrize("embedding_dim", [50, 512])
def test_each_index_type_finds_the_same_person_with_exact_cosines(
    monkeypatch, index_type, embedding_dim
):
    gpu_transfer = Mock(side_effect=lambda index, _options: index)  # the index stays on the CPU
    monkeypatch.setattr(faiss, "get_num_gpus", lambda: int(index_type == "faiss_gpu"))
    monkeypatch.setattr(faiss, "GpuMultipleClonerOptions", Mock, raising=False)
    monkeypatch.setattr(faiss, "index_cpu_to_all_gpus", gpu_transfer)
    if index_type != "ivf":
        monkeypatch.setattr(neighbor_index, "get_device", lambda: "cuda")
    embeddings, labels = generate_embeddings([5] * 420, embedding_dim, genuine_cosine=0.7)

    index = NeighborIndex(embeddings, scan_count=420)
    cosines, rows = index.find_neighbors(embeddings, 4, np.arange(len(embeddings)))

    nearest_rows = rows[:, 0]
    assert (labels[nearest_rows] == labels).mean() > 0.95
    expected_cosines = compute_row_dot_products(embeddings, embeddings[nearest_rows])
    assert np.allclose(cosines[:, 0], expected_cosines, atol=1e-5)
    assert gpu_transfer.called == (index_type == "faiss_gpu")


def test_a_bucketed_index_is_an_exact_search_of_each_bucket():
    embeddings, _ = generate_embeddings([3] * 30)
    bucket_indices = np.random.default_rng(0).permutation([0] * 60 + [2] * 28 + [5] * 2)
    own_rows = np.arange(90)
    expected = np.where(bucket_indices[:, None] == bucket_indices, embeddings @ embeddings.T, -1)
    np.fill_diagonal(expected, MISSING_COSINE)

    cosines, rows = BucketedIndex(embeddings, bucket_indices).find_neighbors(
        embeddings, 3, own_rows
    )

    assert np.allclose(cosines, -np.sort(-expected)[:, :3], atol=1e-5)
    assert np.allclose(cosines, np.take_along_axis(expected, rows, axis=1), atol=1e-5)
