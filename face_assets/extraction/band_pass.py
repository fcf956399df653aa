"""The band-pass filter that measures a crop's detail."""

import cv2
import numpy as np

from face_assets.utils.arrays import FloatArray


def apply_band_pass(gray_levels: FloatArray, fine_sigma: float, coarse_sigma: float) -> FloatArray:
    """Return the difference of two Gaussian blurs, whose standard deviations are in pixels."""
    fine_blur = cv2.GaussianBlur(gray_levels, (0, 0), fine_sigma)
    coarse_blur = cv2.GaussianBlur(gray_levels, (0, 0), coarse_sigma)
    return np.subtract(fine_blur, coarse_blur)
