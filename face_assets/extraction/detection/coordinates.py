"""Mapping the detections on a canvas back to their photos."""

import numpy as np

from face_assets.extraction.detection.detector import Detections
from face_assets.extraction.detection.faces import Faces
from face_assets.extraction.stitching.canvases import Canvas
from face_assets.utils.arrays import BoolArray, FloatArray, IntArray

EDGE_TOLERANCE = 2  # canvas px. A box this close to its tile's edge may continue beyond it


def map_to_photos(detections: Detections, canvas: Canvas) -> Faces:
    """Convert cell coordinates to photo coordinates. Image i is the cell of `canvas.tiles[i]`.

    A detection is discarded if all its landmarks lie in the margin, or if its tile cuts it.
    """
    cell_indices = detections.image_indices
    photo_indices, photo_sizes, regions, scales, quarter_turns, _ = (
        np.array(column)[cell_indices] for column in zip(*canvas.tiles, strict=True)
    )
    tile_sizes = np.array([tile.size for tile in canvas.tiles])[cell_indices, None]
    tile_starts = (canvas.cell_size - tile_sizes) // 2
    tile_ends = tile_starts + tile_sizes

    cell_landmarks = detections.points[:, 2:]
    is_landmark_on_tile = ((cell_landmarks >= tile_starts) & (cell_landmarks <= tile_ends)).all(2)

    tile_fractions = (detections.points - tile_starts) / (tile_ends - tile_starts)
    region_fractions = _undo_rotation(tile_fractions, quarter_turns)
    region_starts = regions[:, None, :2]
    points = region_starts + region_fractions * (regions[:, None, 2:] - region_starts)
    corners = points[:, :2]
    boxes = np.hstack([corners.min(1), corners.max(1)])

    faces = Faces(photo_indices, boxes, points[:, 2:], detections.scores, scales, quarter_turns)
    return faces[is_landmark_on_tile.any(1) & ~_is_cut_by_tile(faces, regions, photo_sizes)]


def _undo_rotation(fractions: FloatArray, quarter_turns: IntArray) -> FloatArray:
    """Rotate points of the unit square, shape (face_count, point_count, 2), about its center."""
    complex_points = (fractions - 0.5) @ [1, 1j]
    rotated = complex_points * 1j ** quarter_turns[:, None]  # a quarter turn is a product with i
    return np.stack([rotated.real, rotated.imag], -1) + 0.5


def _is_cut_by_tile(faces: Faces, regions: FloatArray, photo_sizes: IntArray) -> BoolArray:
    """Where a tile ends inside its photo, it may cut a face. Another tile shows that face whole."""
    tolerances = EDGE_TOLERANCE / faces.scales[:, None]
    starts = regions[:, :2]
    ends = regions[:, 2:]
    is_cut_at_start = (starts > 0) & (faces.boxes[:, :2] < starts + tolerances)
    is_cut_at_end = (ends < photo_sizes) & (faces.boxes[:, 2:] > ends - tolerances)
    return (is_cut_at_start | is_cut_at_end).any(1)
