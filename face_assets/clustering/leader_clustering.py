"""Leader clustering (Hartigan, 1975): step 5's incremental index of one embedding a cluster."""

import faiss
import numpy as np

from face_assets.utils.arrays import FloatArray, IntArray, split_into_slices

BATCH_SIZE = 256  # faces per index query. The batches give the same leaders as single queries
COSINE_OFFSET = 2  # its negative is below every cosine, and marks a masked pair


def assign_leaders(embeddings: FloatArray, min_cosine: float) -> tuple[IntArray, FloatArray]:
    """Assign each face, in order, to its nearest leader within `min_cosine`, or make it a leader.

    Args:
        embeddings: L2-normalized, shape (face_count, embedding_dim).

    Returns:
        The row of each face's leader, which for a leader is its own, and the face's cosine to
        that leader, which for a leader is below `min_cosine`. Both have shape (face_count,).
    """
    face_count, embedding_dim = embeddings.shape
    index = faiss.IndexFlatIP(embedding_dim)
    indexed_rows = np.full(1, -1)  # offset by one, since an empty index returns the id -1
    leader_rows = np.arange(face_count)
    leader_cosines = np.empty(face_count, np.float32)
    for batch_slice in split_into_slices(face_count, BATCH_SIZE):
        rows = np.arange(batch_slice.start, batch_slice.stop)
        batch = embeddings[rows]
        top_cosines, top_ids = index.search(batch, 1)
        best_cosines = top_cosines[:, 0]
        nearest_rows = indexed_rows[top_ids[:, 0] + 1]
        is_leader = best_cosines < min_cosine

        # Only a face that is close to an earlier face of its batch needs sequential processing.
        earlier_cosines = np.tril(batch @ batch.T + COSINE_OFFSET, -1) - COSINE_OFFSET
        has_close_predecessor = (earlier_cosines[:, is_leader] >= min_cosine).any(axis=1)
        for face in np.flatnonzero(has_close_predecessor):
            predecessor = np.where(is_leader, earlier_cosines[face], -COSINE_OFFSET).argmax()
            cosine = earlier_cosines[face, predecessor]
            if is_leader[predecessor] and cosine >= max(best_cosines[face], min_cosine):
                best_cosines[face] = cosine
                nearest_rows[face] = rows[predecessor]
                is_leader[face] = False

        leader_rows[rows] = np.where(is_leader, rows, nearest_rows)
        leader_cosines[rows] = best_cosines
        index.add(batch[is_leader])
        indexed_rows = np.concatenate([indexed_rows, rows[is_leader]])
    return leader_rows, leader_cosines
