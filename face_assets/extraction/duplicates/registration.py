"""Registering two crops by optical flow.

One similarity transform maps a copy onto its original, to a fraction of a pixel, wherever no
overlay hides it. Between two photos of a person, parallax and expression leave a residual flow.
"""

from typing import NamedTuple

import cv2
import numpy as np

from face_assets.extraction.band_pass import apply_band_pass
from face_assets.models.constants import CROP_SIZE
from face_assets.utils.arrays import FloatArray, PixelArray

# The texture: a band-pass filter, normalized by local contrast.
MAX_FILL_LEVEL = 3  # the gray level of the black fill outside the photo, after JPEG compression
FILL_EROSION_KERNEL = np.ones((7, 7), np.uint8)  # excludes 3 px beside the fill
FINE_SIGMA = 0.9  # px
COARSE_SIGMA = 2.5  # px
NOISE_VARIANCE = 3  # squared gray levels. It keeps flat areas from being amplified
NORMALIZED_MEAN = 128
NORMALIZED_STD = 40  # uint8 then holds 3.2 standard deviations each way

# Lucas-Kanade flow, at a grid of (x, y) points over the face.
GRID_POINTS = np.mgrid[20:93:12, 14:100:12].reshape(2, -1).T.astype(np.float32)
FLOW_WINDOW = (13, 13)
MIN_EIGENVALUE = 1e-3  # a window with less texture has no measurable flow
MAX_FLOW_ITERATIONS = 10
FLOW_PRECISION_RATIO = 30  # flow iterates until its step is this much below RANSAC's tolerance
COARSE_PYRAMID_LEVELS = 2

# Fitting the similarity.
MIN_POINT_COUNT = 12
MAX_RANSAC_ITERATIONS = 50
COARSE_TOLERANCE = 1.0  # px
FINE_TOLERANCE = 0.3  # px
MIN_COARSE_INLIER_FRACTION = 0.6
RESIDUAL_QUANTILE = 0.3  # an overlay may hide the other points

# Measuring an overlay, such as a watermark.
BLOCK_GRID = (14, 14)  # blocks of 8 px
EXTREME_BLOCK_COUNT = 5
CONTRAST_OFFSET = 0.1  # gray levels. It keeps the ratio of two flat blocks near 1


class Registration(NamedTuple):
    residual: float  # px of flow that the transform leaves
    scale: float  # pixels of the second crop per pixel of the first
    overlay: float  # gray levels of detail in the first crop only, minus those in the second only


class _Texture(NamedTuple):
    detail: FloatArray  # band-passed gray levels, 0 outside the photo
    normalized: PixelArray  # `detail` with unit local contrast, as uint8
    inside_mask: PixelArray  # uint8, 1 inside the photo


class _SimilarityFit(NamedTuple):
    transform: FloatArray  # (2, 3), from the first image to the second
    residuals: FloatArray  # px, for each tracked point


def register_crops(first_crop: PixelArray, second_crop: PixelArray) -> Registration | None:
    """Fit a similarity coarsely, then refine it. Return None if none fits most of the face."""
    first = _extract_texture(first_crop)
    second = _extract_texture(second_crop)
    grid_columns, grid_rows = GRID_POINTS.astype(int).T
    points = GRID_POINTS[(first.inside_mask & second.inside_mask)[grid_rows, grid_columns] > 0]

    coarse_fit = _fit_similarity(
        first.normalized, second.normalized, points, COARSE_TOLERANCE, COARSE_PYRAMID_LEVELS
    )
    if coarse_fit is None:
        return None
    if (coarse_fit.residuals < COARSE_TOLERANCE).mean() < MIN_COARSE_INLIER_FRACTION:
        return None
    warped = _warp_image(second.normalized, coarse_fit.transform, fill_value=NORMALIZED_MEAN)
    fine_fit = _fit_similarity(first.normalized, warped, points, FINE_TOLERANCE, pyramid_levels=0)
    if fine_fit is None:
        return None

    transform = coarse_fit.transform @ np.vstack([fine_fit.transform, [0, 0, 1]])
    common_mask = first.inside_mask * _warp_image(second.inside_mask, transform)
    second_detail = _warp_image(second.detail, transform)
    return Registration(
        residual=float(np.quantile(fine_fit.residuals, RESIDUAL_QUANTILE)),
        scale=float(np.hypot(*transform[0, :2])),
        overlay=_measure_overlay(first.detail * common_mask, second_detail * common_mask),
    )


def _extract_texture(crop: PixelArray) -> _Texture:
    gray = cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY)
    inside_mask = cv2.erode((gray > MAX_FILL_LEVEL).astype(np.uint8), FILL_EROSION_KERNEL)
    detail = apply_band_pass(gray.astype(np.float32), FINE_SIGMA, COARSE_SIGMA) * inside_mask
    standardized = detail / np.sqrt(cv2.blur(detail**2, FLOW_WINDOW) + NOISE_VARIANCE)
    normalized = cv2.addWeighted(
        standardized, NORMALIZED_STD, standardized, 0, NORMALIZED_MEAN, dtype=cv2.CV_8U
    )
    return _Texture(detail, normalized, inside_mask)


def _fit_similarity(
    first_image: PixelArray,
    second_image: PixelArray,
    points: FloatArray,
    tolerance: float,
    pyramid_levels: int,
) -> _SimilarityFit | None:
    """Track `points` into the second image, and fit their flow by RANSAC."""
    if len(points) < MIN_POINT_COUNT:
        return None
    criteria_flags = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS
    moved_points, statuses, _ = cv2.calcOpticalFlowPyrLK(
        first_image,
        second_image,
        points,
        points.copy(),
        winSize=FLOW_WINDOW,
        maxLevel=pyramid_levels,
        criteria=(criteria_flags, MAX_FLOW_ITERATIONS, tolerance / FLOW_PRECISION_RATIO),
        minEigThreshold=MIN_EIGENVALUE,
    )
    is_tracked = statuses[:, 0] > 0
    if is_tracked.sum() < MIN_POINT_COUNT:
        return None
    sources = points[is_tracked]
    targets = moved_points[is_tracked]
    transform, _ = cv2.estimateAffinePartial2D(
        sources, targets, ransacReprojThreshold=tolerance, maxIters=MAX_RANSAC_ITERATIONS
    )
    if transform is None:
        return None
    predicted_targets = sources @ transform[:, :2].T + transform[:, 2]
    residuals = np.linalg.norm(predicted_targets - targets, axis=1)
    return _SimilarityFit(transform.astype(float), residuals)


def _warp_image(image: PixelArray, transform: FloatArray, fill_value: int = 0) -> PixelArray:
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    size = (CROP_SIZE, CROP_SIZE)
    return cv2.warpAffine(image, transform, size, flags=flags, borderValue=fill_value)


def _measure_overlay(first_detail: FloatArray, second_detail: FloatArray) -> float:
    """Compare the blocks whose contrast differs most, after matching the overall contrast."""
    first_contrasts = _measure_block_contrasts(first_detail)
    second_contrasts = _measure_block_contrasts(second_detail)
    gain = np.median((first_contrasts + CONTRAST_OFFSET) / (second_contrasts + CONTRAST_OFFSET))
    excesses = np.sort(first_contrasts - gain * second_contrasts)
    return float(excesses[-EXTREME_BLOCK_COUNT:].mean() + excesses[:EXTREME_BLOCK_COUNT].mean())


def _measure_block_contrasts(detail: FloatArray) -> FloatArray:
    mean_squares = cv2.resize(detail**2, BLOCK_GRID, interpolation=cv2.INTER_AREA)
    return np.sqrt(mean_squares.ravel().clip(0))
