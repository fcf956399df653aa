"""Array type aliases and row-wise vector operations."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.floating[Any]]
IntArray = NDArray[np.integer[Any]]
BoolArray = NDArray[np.bool_]
PixelArray = NDArray[Any]  # uint8 RGB, channels last

MIN_NORM = 1e-12  # keeps a zero vector zero


def compute_row_dot_products(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return the dot product of each pair of rows of two arrays of shape (row_count, dim)."""
    return np.einsum("ij,ij->i", first, second)


def l2_normalize(vectors: FloatArray) -> FloatArray:
    """Return the rows of `vectors`, shape (row_count, dim), scaled to unit length."""
    norms = np.sqrt(compute_row_dot_products(vectors, vectors))
    return vectors / norms.clip(MIN_NORM)[:, None]


def split_into_slices(row_count: int, slice_length: int = 16_384) -> list[slice]:
    """Return consecutive slices that cover `row_count` rows, to bound temporary arrays."""
    starts = range(0, row_count, slice_length)
    return [slice(start, min(start + slice_length, row_count)) for start in starts]
