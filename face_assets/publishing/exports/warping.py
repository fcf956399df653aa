"""Crops of another size or margin, warped from the original photos."""

import numpy as np

from face_assets.extraction.alignment import align_faces, estimate_transforms
from face_assets.extraction.decoding.jpeg import encode_jpeg
from face_assets.extraction.decoding.photos import open_photo
from face_assets.models.constants import CROP_SIZE
from face_assets.utils.arrays import FloatArray


def warp_crops(
    encoded_photo: bytes, landmarks: FloatArray, crop_size: int, margin: float
) -> list[bytes]:
    """Return a JPEG for each face of `landmarks`, shape (face_count, 5, 2).

    Args:
        margin: Added on each side, as a fraction of the standard crop's width.
    """
    scale = CROP_SIZE * (1 + 2 * margin) / crop_size  # standard crop pixels per output pixel
    offset = (scale - 1) / 2 - CROP_SIZE * margin  # coordinates refer to pixel centers
    to_standard_crop = np.array([[scale, 0, offset], [0, scale, offset], [0, 0, 1]])
    transforms = estimate_transforms(landmarks) @ to_standard_crop
    return list(map(encode_jpeg, align_faces(open_photo(encoded_photo), transforms, crop_size)))
