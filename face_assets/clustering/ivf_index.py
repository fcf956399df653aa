"""Approximate search by inner product: an inverted file (IVF) of 128 sign bits an embedding.

Four sign bits are a product quantizer's code whose centroids are the corners of a hypercube. So
faiss's fast scan applies, with no training, and encoding is a comparison.
"""

import math
from typing import Any

import faiss
import numpy as np

from face_assets.utils.arrays import FloatArray, IntArray, split_into_slices
from face_assets.utils.threads import map_in_threads

CODE_BIT_COUNT = 128
SUBSPACE_DIM = 4  # the code width that the fast scan requires
SUBSPACE_COUNT = CODE_BIT_COUNT // SUBSPACE_DIM
SAMPLE_SIZE = 2048  # embeddings, for the principal components
MIN_PROBE_COUNT = 2  # cells that one query scans


class IvfIndex:
    """An index with the `search` method of a faiss index. Any thread may call it.

    Args:
        seed: Selects the rotation and the cells, so another seed misses other pairs.
        scan_count: The number of embeddings that a query scans.
    """

    def __init__(self, embeddings: FloatArray, seed: int, scan_count: int) -> None:
        row_count = len(embeddings)
        cell_count = math.isqrt(row_count)  # balances finding the cells against scanning them
        rng = np.random.default_rng(seed)
        sample = embeddings[rng.choice(row_count, SAMPLE_SIZE)]
        self._projection = _fit_projection(sample, rng)
        offset = sample.mean(axis=0) @ self._projection

        # Random embeddings are as good cell centers as those of k-means.
        centers = embeddings[rng.choice(row_count, cell_count, replace=False)]
        self._centers = faiss.IndexPQ(
            CODE_BIT_COUNT, SUBSPACE_COUNT, SUBSPACE_DIM, faiss.METRIC_INNER_PRODUCT
        )
        _set_hypercube_centroids(self._centers)
        self._centers.add_sa_codes(_encode_signs(centers @ self._projection - offset))
        self._quantizer = faiss.IndexPQFastScan(self._centers)
        self._offset = offset

        def encode_rows(rows: slice) -> tuple[IntArray, IntArray]:
            projected = embeddings[rows] @ self._projection - offset
            return _encode_signs(projected), self._quantizer.search(projected, 1)[1][:, 0]

        batches = map_in_threads(encode_rows, split_into_slices(row_count))
        codes, cells = map(np.concatenate, zip(*batches, strict=True))
        self._index = _build_inverted_file(self._quantizer, codes, cells)
        self._index.nprobe = max(MIN_PROBE_COUNT, round(scan_count * cell_count / row_count))

    def search(self, queries: FloatArray, neighbor_count: int) -> tuple[FloatArray, IntArray]:
        """Return approximate scores and rows, padded with the row -1."""
        return self._index.search(queries @ self._projection - self._offset, neighbor_count)


def find_principal_components(sample: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the uncentered variances and the components, as columns, largest first."""
    variances, components = np.linalg.eigh(sample.T @ sample)
    return variances[::-1], components[:, ::-1]


def _fit_projection(sample: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Return PCA followed by a random rotation, which equalizes the variance among the bits."""
    components = find_principal_components(sample)[1][:, :CODE_BIT_COUNT]
    rotation = np.linalg.qr(rng.standard_normal((CODE_BIT_COUNT, CODE_BIT_COUNT))).Q
    return (components @ rotation[: components.shape[1]]).astype(np.float32)


def _encode_signs(projected: FloatArray) -> IntArray:
    return np.packbits(projected > 0, axis=1, bitorder="little")


def _set_hypercube_centroids(index: Any) -> None:
    bits = (np.arange(2**SUBSPACE_DIM)[:, None] >> np.arange(SUBSPACE_DIM)) & 1
    centroids = np.tile(2 * bits - 1, (SUBSPACE_COUNT, 1)).astype(np.float32)
    faiss.copy_array_to_vector(centroids.ravel(), index.pq.centroids)
    index.is_trained = True


def _build_inverted_file(quantizer: Any, codes: IntArray, cells: IntArray) -> Any:
    cell_count = quantizer.ntotal
    index = faiss.IndexIVFPQ(
        quantizer, CODE_BIT_COUNT, cell_count, SUBSPACE_COUNT, SUBSPACE_DIM, quantizer.metric_type
    )
    index.by_residual = False
    _set_hypercube_centroids(index)
    cell_ends = np.bincount(cells, minlength=cell_count).cumsum()
    for cell, rows in enumerate(np.split(np.argsort(cells, kind="stable"), cell_ends[:-1])):
        cell_codes = codes[rows]
        if len(rows):
            index.invlists.add_entries(cell, len(rows), *map(faiss.swig_ptr, (rows, cell_codes)))
    index.ntotal = len(codes)
    return faiss.IndexIVFPQFastScan(index)
