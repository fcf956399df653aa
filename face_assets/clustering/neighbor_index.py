"""Nearest neighbors by cosine: exact for small collections, and approximate for large ones."""

import threading
from typing import Any

import faiss
import numpy as np
from more_itertools import consume

from face_assets.clustering.embedding_dataset import EmbeddingDataset
from face_assets.clustering.ivf_index import IvfIndex
from face_assets.models.devices import get_device
from face_assets.utils.arrays import FloatArray, IntArray, split_into_slices
from face_assets.utils.threads import map_in_threads

MISSING_COSINE = -1.0  # pads the result of a query that has too few neighbors
NO_ROW = -1

MAX_EXACT_CPU_ROWS = 20_000
MAX_EXACT_GPU_ROWS = 4_000_000
MAX_MATRIX_SIZE = 2**22  # cosines. faiss is slower than one product on so few
EXACT_QUERY_BATCH_SIZE = 2048
INDEXED_QUERY_BATCH_SIZE = 4096

DEFAULT_SCAN_COUNT = 10_000  # embeddings that an approximate query scans
EXTRA_CANDIDATE_COUNT = 3  # fetched beyond those requested, for exact reranking

# Hubness in a bucket. At a weight of 0, `mixed` loses 0.008 F; at 1, synthetic embeddings do.
OWN_BUCKET_WEIGHT = 0.4
IMPOSTOR_SAMPLE_SIZE = 256


class NeighborIndex:
    """An index whose cost per query is bounded, whatever the number of embeddings.

    Args:
        embeddings: L2-normalized, shape (row_count, embedding_dim).
        seed: Selects the IVF cells, so that another seed can find a pair that this one misses.
        scan_count: The number of embeddings that an approximate query scans.
    """

    def __init__(
        self, embeddings: FloatArray, seed: int = 0, scan_count: int = DEFAULT_SCAN_COUNT
    ) -> None:
        self._embeddings = np.ascontiguousarray(embeddings, np.float32)
        self._candidate_index: Any = None
        if len(embeddings) <= MAX_EXACT_CPU_ROWS:
            return
        if get_device() == "cuda" and len(embeddings) <= MAX_EXACT_GPU_ROWS:
            self._candidate_index = _create_gpu_index(self._embeddings)
        else:
            self._candidate_index = IvfIndex(self._embeddings, seed, scan_count)

    def find_neighbors(
        self, queries: FloatArray, neighbor_count: int, excluded_rows: IntArray
    ) -> tuple[FloatArray, IntArray]:
        """Return the exact cosines and the rows of each query's neighbors, nearest first.

        Args:
            queries: L2-normalized, shape (query_count, embedding_dim).
            excluded_rows: A row to omit for each query, or `NO_ROW`, shape (query_count,).

        Returns:
            Two arrays of shape (query_count, neighbor_count), padded with `MISSING_COSINE` and
            the query's excluded row.
        """
        query_count = len(queries)
        neighbor_cosines = np.empty((query_count, neighbor_count), np.float32)
        neighbor_rows = np.empty((query_count, neighbor_count), np.int32)

        def search_batch(batch: slice) -> None:
            batch_queries = np.ascontiguousarray(queries[batch], np.float32)
            batch_excluded_rows = excluded_rows[batch, None]
            cosines, rows = self._find_candidates(batch_queries, neighbor_count + 1)
            is_missing = (rows < 0) | (rows == batch_excluded_rows)
            cosines = np.where(is_missing, MISSING_COSINE, cosines)
            rows = np.where(is_missing, batch_excluded_rows, rows)
            top_columns = np.argsort(-cosines, axis=1, kind="stable")[:, :neighbor_count]
            neighbor_cosines[batch] = np.take_along_axis(cosines, top_columns, axis=1)
            neighbor_rows[batch] = np.take_along_axis(rows, top_columns, axis=1)

        is_exact = self._candidate_index is None
        batch_size = EXACT_QUERY_BATCH_SIZE if is_exact else INDEXED_QUERY_BATCH_SIZE
        consume(map_in_threads(search_batch, split_into_slices(query_count, batch_size)))
        return neighbor_cosines, neighbor_rows

    def select_impostor_cosines(
        self, queries: FloatArray, excluded_rows: IntArray, cosines: FloatArray
    ) -> FloatArray:
        """Return `cosines`: those of each query's later neighbors, which count as impostors."""
        return cosines

    def _find_candidates(self, queries: FloatArray, min_count: int) -> tuple[FloatArray, IntArray]:
        """Return at least `min_count` exact cosines and rows a query, padded with `NO_ROW`."""
        if self._candidate_index is None:
            return faiss.knn(queries, self._embeddings, min_count, faiss.METRIC_INNER_PRODUCT)

        _, proposed_rows = self._candidate_index.search(queries, min_count + EXTRA_CANDIDATE_COUNT)
        rows = np.sort(proposed_rows)
        cosines = np.empty(rows.shape, np.float32)
        pointers = map(faiss.swig_ptr, (cosines, queries, self._embeddings, rows))
        faiss.fvec_inner_products_by_idx(*pointers, queries.shape[1], *rows.shape)
        return cosines, rows


class FaissGpuIndex:
    """An exhaustive float16 search on all GPUs, which unlike faiss's own any thread may call."""

    def __init__(self, embeddings: FloatArray) -> None:
        options = faiss.GpuMultipleClonerOptions()
        options.useFloat16 = True
        self._index = faiss.index_cpu_to_all_gpus(faiss.IndexFlatIP(embeddings.shape[1]), options)
        self._index.add(embeddings)
        self._lock = threading.Lock()

    def search(self, queries: FloatArray, neighbor_count: int) -> tuple[FloatArray, IntArray]:
        with self._lock:
            return self._index.search(queries, neighbor_count)


def _create_gpu_index(embeddings: FloatArray) -> Any:
    if faiss.get_num_gpus():  # the extra `gpu` is installed
        return FaissGpuIndex(embeddings)
    from face_assets.clustering.torch_index import TorchIndex

    return TorchIndex(embeddings)


class BucketedIndex:
    """Finds a query's neighbors only in the bucket of its excluded row, which is required."""

    def __init__(self, embeddings: FloatArray, bucket_indices: IntArray, seed: int = 0) -> None:
        self._embeddings = embeddings
        self._bucket_indices = bucket_indices
        self._seed = seed

    def find_neighbors(
        self, queries: FloatArray, neighbor_count: int, excluded_rows: IntArray
    ) -> tuple[FloatArray, IntArray]:
        """As `NeighborIndex.find_neighbors`."""
        cosines = np.empty((len(queries), neighbor_count), np.float32)
        neighbor_rows = np.empty((len(queries), neighbor_count), np.int32)
        rows_by_bucket = split_rows_by_key(self._bucket_indices)
        for bucket, query_rows in split_rows_by_key(self._bucket_indices[excluded_rows]).items():
            rows = rows_by_bucket[bucket]
            embeddings = self._embeddings[rows]
            is_self_search = queries is self._embeddings and np.array_equal(rows, query_rows)
            cosines[query_rows], neighbors = self._search_bucket(
                embeddings,
                embeddings if is_self_search else queries[query_rows],
                neighbor_count,
                rows.searchsorted(excluded_rows[query_rows]),
            )
            neighbor_rows[query_rows] = rows[neighbors]
        return cosines, neighbor_rows

    def select_impostor_cosines(
        self, queries: FloatArray, excluded_rows: IntArray, cosines: FloatArray
    ) -> FloatArray:
        """Return `cosines`, averaged with as many to the nearest of a sample of other buckets.

        Alone, the neighbors in its own bucket would overstate a query's hubness, since they were
        put there for resembling it. The sample alone would miss a small, dense population.
        """
        row_count = len(self._embeddings)
        sample_size = min(IMPOSTOR_SAMPLE_SIZE, row_count)
        rows = np.random.default_rng(0).choice(row_count, sample_size, replace=False)
        sample, sample_buckets = self._embeddings[rows], self._bucket_indices[rows]
        if (
            not 0 < 2 * cosines.shape[1] <= sample_size
            or np.unique_counts(sample_buckets).counts.max() > sample_size // 2
        ):
            return cosines
        impostor_cosines = np.empty(cosines.shape, np.float32)
        for batch in split_into_slices(len(queries), EXACT_QUERY_BATCH_SIZE):
            matrix = queries[batch] @ sample.T
            is_own_bucket = self._bucket_indices[excluded_rows[batch], None] == sample_buckets
            np.putmask(matrix, is_own_bucket, MISSING_COSINE)
            impostor_cosines[batch], _ = _find_top_columns(matrix, cosines.shape[1])
        return OWN_BUCKET_WEIGHT * cosines + (1 - OWN_BUCKET_WEIGHT) * impostor_cosines

    def _search_bucket(
        self,
        embeddings: FloatArray,
        queries: FloatArray,
        neighbor_count: int,
        excluded_rows: IntArray,
    ) -> tuple[FloatArray, IntArray]:
        if len(embeddings) <= neighbor_count or len(embeddings) * len(queries) > MAX_MATRIX_SIZE:
            index = NeighborIndex(embeddings, self._seed)
            return index.find_neighbors(queries, neighbor_count, excluded_rows)
        cosines = queries @ embeddings.T  # half the work for one array
        cosines[np.arange(len(queries)), excluded_rows] = -np.inf
        return _find_top_columns(cosines, neighbor_count)


def _find_top_columns(matrix: FloatArray, count: int) -> tuple[FloatArray, IntArray]:
    """Return each row's highest values and their columns, in descending order."""
    matrix = np.ascontiguousarray(matrix, np.float32)
    heap = faiss.ResultHeap(len(matrix), count, keep_max=True)
    heap.heaps.addn(matrix.shape[1], faiss.swig_ptr(matrix))
    heap.finalize()
    return heap.D, heap.I


def create_cluster_index(
    signatures: FloatArray, dataset: EmbeddingDataset, cluster_indices: IntArray, seed: int = 0
) -> NeighborIndex | BucketedIndex:
    """Index one signature a cluster. Each query must exclude its own cluster.

    Args:
        cluster_indices: The cluster of each face of `dataset`, shape (face_count,).
    """
    if dataset.bucket_indices is None:
        return NeighborIndex(signatures, seed)
    cluster_buckets = np.empty(len(signatures), dataset.bucket_indices.dtype)
    cluster_buckets[cluster_indices] = dataset.bucket_indices
    return BucketedIndex(signatures, cluster_buckets, seed)


def split_rows_by_key(keys: IntArray) -> dict[int, IntArray]:
    """Return the rows of each distinct key. Both keys and rows are in ascending order."""
    rows = np.argsort(keys, kind="stable")
    unique_keys, starts = np.unique(keys[rows], return_index=True)
    return dict(zip(unique_keys.tolist(), np.split(rows, starts)[1:], strict=True))
