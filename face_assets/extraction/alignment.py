"""Step 2, second half: warping each face onto insightface's 112 px landmark template."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from face_assets.extraction.decoding.photos import Photo, Region, compute_bounding_region
from face_assets.extraction.detection.faces import Faces
from face_assets.models.constants import CROP_SIZE
from face_assets.utils.arrays import FloatArray, PixelArray

# insightface's `arcface_dst`, shape (5, 2). Importing it would add over a second to every run.
LANDMARK_TEMPLATE = np.column_stack(
    [[38.2946, 73.5318, 56.0252, 41.5493, 70.7299], [51.6963, 51.5014, 71.7366, 92.3655, 92.2041]]
)
INTERPOLATION_MARGIN = 2  # px of the crop, plus as many of the photo


def estimate_transforms(landmarks: FloatArray) -> FloatArray:
    """Return the affine matrices from crop to photo coordinates, shape (face_count, 2, 3).

    Each inverts the least-squares similarity from `landmarks`, shape (face_count, 5, 2), to the
    template. With centered landmarks z and template points t as complex numbers, its rotation and
    scale are the factor sum(|z|^2) / sum(conj(z) t).
    """
    template_points = LANDMARK_TEMPLATE @ [1, 1j]
    template_center = template_points.mean()
    points = landmarks @ [1, 1j]
    centers = points.mean(1)
    centered_points = points - centers[:, None]
    correlations = centered_points.conj() @ (template_points - template_center)
    factors = (abs(centered_points) ** 2).sum(1) / correlations
    translations = centers - factors * template_center
    columns = np.stack([factors, factors * 1j, translations], -1)
    return np.stack([columns.real, columns.imag], 1)


def compute_resolutions(transforms: FloatArray) -> FloatArray:
    """Return each face's photo pixels per crop pixel."""
    return np.hypot(transforms[:, 0, 0], transforms[:, 1, 0])


def align_faces(
    photo: Photo, transforms: FloatArray, crop_size: int = CROP_SIZE
) -> list[PixelArray]:
    """Return one crop for each of `transforms`, which must not be empty.

    The photo is decoded smaller if even its smallest face has more pixels than a crop.
    """

    def warp_crops(photo_pixels: PixelArray) -> list[PixelArray]:
        decoded_scale = 1 / round(photo.size[0] / photo_pixels.shape[1])
        pixel_center_shift = (decoded_scale - 1) / 2
        scaled_transforms = transforms * decoded_scale + [0, 0, pixel_center_shift]
        return [warp_crop(photo_pixels, transform, crop_size) for transform in scaled_transforms]

    required_scale = min(1, 1 / min(map(_compute_resolution, transforms)))
    required_region = compute_bounding_region(
        _compute_source_region(transform, crop_size) for transform in transforms
    )
    return photo.extract_images(required_scale, required_region, warp_crops)


def warp_crop(
    photo_pixels: PixelArray, transform: FloatArray, crop_size: int = CROP_SIZE
) -> PixelArray:
    """Return one face's crop, which is black outside the photo.

    A large face is first reduced by an integer factor with area averaging, against aliasing.
    """
    height, width = photo_pixels.shape[:2]
    reduction = max(1, min(int(_compute_resolution(transform)), height, width))
    left, top, right, bottom = map(int, _compute_source_region(transform, crop_size))
    left = min(max(left, 0), width - reduction)
    top = min(max(top, 0), height - reduction)
    source = photo_pixels[top : max(bottom, top + reduction), left : max(right, left + reduction)]
    if reduction > 1:
        scale = 1 / reduction
        source = cv2.resize(source, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)

    pixel_center_shift = (reduction - 1) / 2
    source_origin = [[0, 0, left + pixel_center_shift], [0, 0, top + pixel_center_shift]]
    source_transform = (transform - source_origin) / reduction
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(source, source_transform, (crop_size, crop_size), flags=flags)


def create_prealigned_faces(photo_indices: Sequence[int]) -> Faces:
    """Return one face for each photo that is already a crop, with the template's landmarks."""
    face_count = len(photo_indices)
    return Faces(
        photo_indices=np.array(photo_indices, int),
        boxes=np.tile([0.0, 0.0, CROP_SIZE, CROP_SIZE], (face_count, 1)),
        landmarks=np.tile(LANDMARK_TEMPLATE, (face_count, 1, 1)),
        scores=np.ones(face_count),
        scales=np.ones(face_count),
        quarter_turns=np.zeros(face_count, int),
    )


def _compute_resolution(transform: FloatArray) -> float:
    return math.hypot(transform[0, 0], transform[1, 0])


def _compute_source_region(transform: FloatArray, crop_size: int) -> Region:
    """Return the bounding box of the photo pixels that the crop samples."""
    (x_per_column, x_per_row, origin_x), (y_per_column, y_per_row, origin_y) = transform.tolist()
    center_x = origin_x + (x_per_column + x_per_row) * crop_size / 2
    center_y = origin_y + (y_per_column + y_per_row) * crop_size / 2
    extent_per_crop_pixel = abs(x_per_column) + abs(x_per_row)
    radius = extent_per_crop_pixel * (crop_size / 2 + INTERPOLATION_MARGIN) + INTERPOLATION_MARGIN
    return center_x - radius, center_y - radius, center_x + radius, center_y + radius
