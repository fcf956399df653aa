"""A cheap descriptor of a crop's coarse structure, which rules out most pairs as copies."""

from collections.abc import Iterable

import cv2
import numpy as np

from face_assets.extraction.duplicates.registration import MAX_FILL_LEVEL
from face_assets.models.constants import CROP_SIZE
from face_assets.utils.arrays import BoolArray, FloatArray, IntArray, compute_row_dot_products

# The band-pass filter, in pixels of a quarter-size thumbnail.
FINE_SIGMA = 0.6
COARSE_SIGMA = 2
BORDER_WIDTH = 2  # thumbnail px that are left out
MIN_INSIDE_FRACTION = 0.9  # of a pixel's neighborhood, for the pixel to count as inside the photo
NOISE_VARIANCE = 4  # squared gray levels. It keeps flat areas from being amplified
EPSILON = 1e-6  # against division by zero
SIGNATURE_LENGTH = (CROP_SIZE // 4 - 2 * BORDER_WIDTH) ** 2
SIGNATURE_NORM = 500  # int8 then holds 6 standard deviations each way


def compute_signatures(encoded_crops: Iterable[bytes]) -> IntArray:
    """Return int8 rows of norm `SIGNATURE_NORM`: band-passed thumbnails of even local contrast."""
    buffers = (np.frombuffer(encoded, np.uint8) for encoded in encoded_crops)
    thumbnails = [cv2.imdecode(buffer, cv2.IMREAD_REDUCED_GRAYSCALE_4) for buffer in buffers]
    gray = np.array(thumbnails, np.float32)
    is_inside = _blur_thumbnails(gray > MAX_FILL_LEVEL, FINE_SIGMA) > MIN_INSIDE_FRACTION

    # Normalized convolution keeps the edge of the black fill out of the band.
    inside_weights = _blur_thumbnails(is_inside, COARSE_SIGMA) + EPSILON
    local_means = _blur_thumbnails(gray * is_inside, COARSE_SIGMA) / inside_weights
    detail = (_blur_thumbnails(gray, FINE_SIGMA) - local_means) * is_inside
    normalized = detail / np.sqrt(_blur_thumbnails(detail**2, COARSE_SIGMA) + NOISE_VARIANCE)

    interior = slice(BORDER_WIDTH, -BORDER_WIDTH)
    signatures = normalized[:, interior, interior].reshape(len(gray), -1)
    norms = np.linalg.norm(signatures, axis=1, keepdims=True)
    scaled_signatures = signatures * (SIGNATURE_NORM / norms.clip(EPSILON))
    return scaled_signatures.round().clip(-127, 127).astype(np.int8)


def compute_signature_cosines(first: IntArray, second: IntArray) -> FloatArray:
    products = compute_row_dot_products(first.astype(np.float32), second.astype(np.float32))
    return products / SIGNATURE_NORM**2


def _blur_thumbnails(thumbnails: FloatArray | BoolArray, sigma: float) -> FloatArray:
    """Apply a separable Gaussian to shape (count, side, side), as two matrix products."""
    positions = np.arange(thumbnails.shape[-1])
    offsets = np.subtract.outer(positions, positions)
    kernel = np.exp(-0.5 * (offsets / sigma) ** 2).astype(np.float32)
    kernel /= kernel.sum(1, keepdims=True)
    return kernel @ thumbnails.astype(np.float32) @ kernel.T
