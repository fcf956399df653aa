"""Near duplicates across all shards, found by embedding and optionally verified on the pixels."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from face_assets.clustering.embedding_dataset import EmbeddingDataset
from face_assets.clustering.neighbor_index import (
    DEFAULT_SCAN_COUNT,
    MISSING_COSINE,
    BucketedIndex,
    NeighborIndex,
)
from face_assets.utils.arrays import BoolArray, FloatArray, IntArray

# benchmarks/copies.py measures the fraction of altered copies that is found.
NEIGHBOR_COUNT = 4  # compared with each face in one iteration
MAX_COPY_DISTANCE = 0.4  # 95% of heavily watermarked copies are closer, under a weak model


class CopyVerifier(NamedTuple):
    """Decides on the pixels which faces are copies.

    Attributes:
        exact_original_rows: For each face, the row of the preferred face with an identical crop.
        compare_pairs: Takes pairs of rows, shape (pair_count, 2), and their cosine distances.
            Returns NaN for two different photos, 1 if the first is the more altered copy, -1 if
            the second is, and 0 if neither is.
    """

    exact_original_rows: IntArray
    compare_pairs: Callable[[IntArray, FloatArray], FloatArray]


class ClosePairs(NamedTuple):
    """Unordered pairs of faces. Each array has one row a pair."""

    rows: IntArray  # shape (pair_count, 2)
    distances: FloatArray
    sort_keys: FloatArray  # of both faces, from their content, so that file names have no effect


# Takes a mask of the faces to search, the maximum distance, and the `scan_count` of the index.
type PairFinder = Callable[[BoolArray, float, int], ClosePairs]


def find_originals(
    find_pairs: PairFinder,
    quality: FloatArray,
    known_original_rows: IntArray,
    max_distance: float,
    verifier: CopyVerifier | None = None,
) -> IntArray:
    """Return the row of each face's least altered copy, shape (face_count,).

    Each iteration assigns duplicates to their originals, then searches again among the faces that
    had a copy and remain, since a face can have more than `NEIGHBOR_COUNT` copies.
    """
    # Unaltered copies are so close that the minimum number of index cells contains them.
    scan_count = DEFAULT_SCAN_COUNT if verifier else 0
    original_rows = known_original_rows.copy()
    is_pending = original_rows == np.arange(len(original_rows))
    while is_pending.sum() > 1:
        copies, alterations = _verify_pairs(
            find_pairs(is_pending, max_distance, scan_count), verifier
        )
        if not len(alterations):
            break
        rows, pairs = np.unique(copies.rows, return_inverse=True)
        sort_keys = np.empty(len(rows), np.float32)
        sort_keys[pairs] = copies.sort_keys
        more_altered = np.concatenate([pairs[alterations > 0, 0], pairs[alterations < 0, 1]])
        altered_counts = np.bincount(more_altered, minlength=len(rows))
        altered_fractions = altered_counts / np.bincount(pairs.ravel())
        best_first = np.lexsort((sort_keys, -quality[rows], altered_fractions))
        originals, duplicates = _choose_originals(pairs, np.argsort(best_first))
        original_rows[rows[duplicates]] = rows[originals]

        is_pending = np.zeros_like(is_pending)
        is_pending[rows] = original_rows[rows] == rows
    return resolve_original_rows(original_rows)


def resolve_original_rows(original_rows: IntArray) -> IntArray:
    """Follow each chain of copies to the face that is no duplicate."""
    while not np.array_equal(next_rows := original_rows[original_rows], original_rows):
        original_rows = next_rows
    return original_rows


def find_close_pairs(dataset: EmbeddingDataset, max_distance: float, scan_count: int) -> ClosePairs:
    """Return the pairs of close neighbors in `dataset`, within its buckets if it has any."""
    embeddings = dataset.load_embeddings()
    own_rows = np.arange(len(dataset))
    index = (
        NeighborIndex(embeddings, scan_count=scan_count)
        if dataset.bucket_indices is None
        else BucketedIndex(embeddings, dataset.bucket_indices)
    )
    cosines, neighbors = index.find_neighbors(embeddings, NEIGHBOR_COUNT, own_rows)
    faces, ranks = np.nonzero((cosines >= 1 - max_distance) & (cosines > MISSING_COSINE))
    pairs = np.sort(np.column_stack([faces, neighbors[faces, ranks]]), axis=1)
    distances = 1 - cosines[faces, ranks]
    _, unique_indices = np.unique(pairs[:, 0] * len(dataset) + pairs[:, 1], return_index=True)
    pairs = pairs[unique_indices]
    return ClosePairs(pairs, distances[unique_indices], embeddings[pairs, 0])


def _verify_pairs(
    pairs: ClosePairs, verifier: CopyVerifier | None
) -> tuple[ClosePairs, FloatArray]:
    """Return the pairs that are copies, and `compare_pairs`' value for each."""
    if verifier is None:
        return pairs, np.zeros(len(pairs.rows))
    is_reversed = pairs.sort_keys[:, 0] > pairs.sort_keys[:, 1]
    for array in (pairs.rows, pairs.sort_keys):
        array[is_reversed] = array[is_reversed, ::-1]
    alterations = verifier.compare_pairs(pairs.rows, pairs.distances)
    is_copy = ~np.isnan(alterations)
    return ClosePairs._make(array[is_copy] for array in pairs), alterations[is_copy]


def _choose_originals(pairs: IntArray, ranks: IntArray) -> tuple[IntArray, IntArray]:
    """Return originals and their duplicates. A duplicate's last entry has its best original.

    Only a face without a better copy is an original, so slowly changing frames do not chain.
    """
    better, worse = np.take_along_axis(pairs, ranks[pairs].argsort(axis=1), axis=1).T
    has_no_better_copy = ~np.isin(better, worse)
    originals = better[has_no_better_copy]
    duplicates = worse[has_no_better_copy]
    best_last = np.argsort(-ranks[originals])
    return originals[best_last], duplicates[best_last]
