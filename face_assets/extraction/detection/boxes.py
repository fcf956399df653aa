"""The geometry of axis-aligned boxes. Each is x1, y1, x2, y2, in arrays of shape (box_count, 4)."""

import numpy as np

from face_assets.utils.arrays import FloatArray, IntArray


def compute_areas(boxes: FloatArray) -> FloatArray:
    return (boxes[:, 2:] - boxes[:, :2]).clip(0).prod(1)


def compute_sides(boxes: FloatArray) -> FloatArray:
    """Return the side of the square with each box's area."""
    return np.sqrt(compute_areas(boxes))


def compute_intersections(boxes: FloatArray, other_boxes: FloatArray) -> FloatArray:
    """Return the area of each pair's intersection, shape (len(boxes), len(other_boxes))."""

    def compute_overlaps(axis: int) -> FloatArray:
        starts = np.maximum(boxes[:, [axis]], other_boxes[:, axis])
        ends = np.minimum(boxes[:, [axis + 2]], other_boxes[:, axis + 2])
        return (ends - starts).clip(0)

    return compute_overlaps(axis=0) * compute_overlaps(axis=1)


def clip_boxes(boxes: FloatArray, photo_sizes: IntArray) -> FloatArray:
    """Clip each box to its photo. `photo_sizes` has shape (box_count, 2): width and height."""
    return boxes.clip(0, np.tile(photo_sizes, 2))
