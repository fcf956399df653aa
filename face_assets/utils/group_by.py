"""Group-by operations on integer key columns of shape (row_count,)."""

import numpy as np

from face_assets.utils.arrays import IntArray


def factorize_keys(*keys: IntArray) -> IntArray:
    """Return each row's index among the sorted distinct combinations of `keys`."""
    key_ranges = [key.max(initial=0) + 1 for key in keys]
    combined_keys = np.ravel_multi_index(keys, key_ranges)
    return np.unique(combined_keys, return_inverse=True)[1]


def count_equal_keys(*keys: IntArray) -> IntArray:
    """Return, for each row, the number of rows that have the same `keys`, itself included."""
    group_indices = factorize_keys(*keys)
    return np.bincount(group_indices)[group_indices]


def find_first_rows(key: IntArray) -> IntArray:
    """Return the first row of each distinct value of `key`, in the order of the values."""
    return np.unique(key, return_index=True)[1]
