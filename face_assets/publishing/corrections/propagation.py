"""Extending a correction from the faces that it names to the other faces of their cluster."""

import numpy as np

from face_assets.utils.arrays import BoolArray, FloatArray, compute_row_dot_products, l2_normalize

TWO_MEANS_ITERATIONS = 5
MIN_REMAINING_FACE_COUNT = 3  # with fewer, the other faces are no evidence of the cluster's person


def run_two_means(
    embeddings: FloatArray, is_first_seed: BoolArray, is_second_seed: BoolArray
) -> BoolArray:
    """Return the mask of the second part of a spherical 2-means, in which seeds keep their part.

    Args:
        embeddings: Shape (face_count, embedding_dim). The masks have shape (face_count,).
    """
    is_in_first = is_first_seed
    is_in_second = is_second_seed
    for _ in range(TWO_MEANS_ITERATIONS):
        sums = np.stack([embeddings[is_in_first].sum(0), embeddings[is_in_second].sum(0)])
        cosines = embeddings @ l2_normalize(sums).T
        is_closer_to_second = cosines[:, 1] > cosines[:, 0]
        is_in_second = (is_closer_to_second | is_second_seed) & ~is_first_seed
        is_in_first = ~is_in_second
    return is_in_second


def find_similar_cases(
    remaining: FloatArray, moved: FloatArray, destination: FloatArray
) -> BoolArray:
    """Return the mask of the `remaining` faces that should follow those `moved` from their cluster.

    Such a face is closer both to the moved faces and to their `destination` than to the rest of
    its cluster. Each argument has shape (face_count, embedding_dim).
    """
    if len(remaining) < MIN_REMAINING_FACE_COUNT:
        return np.zeros(len(remaining), bool)
    own_cosines = compute_row_dot_products(remaining, l2_normalize(remaining.sum(0) - remaining))
    centroids = l2_normalize(np.stack([moved.sum(0), destination.sum(0)]))
    return (remaining @ centroids.T).min(axis=1) > np.maximum(own_cosines, 0)
