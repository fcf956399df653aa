"""Whether two crops are copies of one photo, and which of them is the more altered.

`benchmarks/copies.py` measures the effect of these constants.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from face_assets.extraction.decoding.jpeg import decode_jpeg
from face_assets.extraction.duplicates.registration import Registration, register_crops
from face_assets.utils.arrays import PixelArray

MAX_RESIDUAL = 0.13  # px. 1 in 200 of the closest pairs of photos from one sitting is below it
MAX_OVERLAID_RESIDUAL = 0.2  # px, with a strong overlay
MAX_DEGRADED_RESIDUAL = 0.35  # px, where compression or a low resolution blurs the flow
HEAVY_QUANTIZATION_STEP = 60  # the mean step of JPEG quality 48
LOW_RESOLUTION = 0.6  # photo pixels per crop pixel
FAINT_OVERLAY = 1.0  # gray levels
STRONG_OVERLAY = 4.0  # gray levels
MAX_GRAY_CHROMA = 1.0  # 8-bit levels
LOG_SIZE_TOLERANCE = math.log(1.04)  # sizes within 4% count as equal


class CopyCandidate(NamedTuple):
    encoded_crop: bytes
    resolution: float  # photo pixels per crop pixel
    photo_side: float  # px: the side of a square with the photo's area
    quantization_step: float  # 0 for a lossless file
    is_grayscale: bool  # the file has one color channel


def compare_copies(first: CopyCandidate, second: CopyCandidate) -> int | None:
    """Return None for distinct photos, else 1 if `first` is more altered, -1 if less, or 0."""
    first_crop = decode_jpeg(first.encoded_crop)
    second_crop = decode_jpeg(second.encoded_crop)
    registration = register_crops(first_crop, second_crop)
    if registration is None:
        return None
    if registration.residual > _select_residual_threshold(first, second, registration):
        return None
    differences = [
        _is_gray(first_crop) - _is_gray(second_crop),
        *_list_alteration_differences(first, second, registration),
    ]
    return int(np.sign(next(filter(None, differences), 0)))


def _select_residual_threshold(
    first: CopyCandidate, second: CopyCandidate, registration: Registration
) -> float:
    if _is_degraded(first) or _is_degraded(second):
        return MAX_DEGRADED_RESIDUAL
    if abs(registration.overlay) > STRONG_OVERLAY:
        return MAX_OVERLAID_RESIDUAL
    return MAX_RESIDUAL


def _list_alteration_differences(
    first: CopyCandidate, second: CopyCandidate, registration: Registration
) -> list[float]:
    """Return, by descending priority, how much more of each alteration `first` has."""
    log_face_ratio = math.log(first.resolution / (second.resolution * registration.scale))
    log_photo_ratio = math.log(first.photo_side / second.photo_side)
    first_heavy_step = max(first.quantization_step, HEAVY_QUANTIZATION_STEP)
    second_heavy_step = max(second.quantization_step, HEAVY_QUANTIZATION_STEP)
    return [
        first_heavy_step - second_heavy_step,
        _apply_hard_threshold(log_face_ratio - log_photo_ratio, LOG_SIZE_TOLERANCE),  # cropping
        _apply_hard_threshold(registration.overlay, STRONG_OVERLAY),
        # Downscaling. An enlarged copy looks like a soft original, and loses no detail.
        _apply_hard_threshold(-log_face_ratio, LOG_SIZE_TOLERANCE),
        _apply_hard_threshold(registration.overlay, FAINT_OVERLAY),
        first.is_grayscale - second.is_grayscale,
        first.quantization_step - second.quantization_step,
    ]


def _apply_hard_threshold(value: float, threshold: float) -> float:
    return value if abs(value) > threshold else 0.0


def _is_degraded(candidate: CopyCandidate) -> bool:
    is_heavily_compressed = candidate.quantization_step > HEAVY_QUANTIZATION_STEP
    return is_heavily_compressed or candidate.resolution < LOW_RESOLUTION


def _is_gray(crop: PixelArray) -> bool:
    chroma = cv2.cvtColor(crop, cv2.COLOR_RGB2YCrCb)[..., 1:] - np.float32(128)
    return float(np.abs(chroma).mean()) < MAX_GRAY_CHROMA
