"""Step 3: classifying faces as usable or unusable, from their pixels and geometry alone.

The score estimates a face's cosine to the other faces of its person, relative to an ideal face's.
`benchmarks/quality.py` measures how well it predicts recognition errors.
"""

from typing import NamedTuple

import cv2
import numpy as np
import polars as pl

from face_assets.config import QualitySettings
from face_assets.extraction.alignment import compute_resolutions, estimate_transforms
from face_assets.extraction.band_pass import apply_band_pass
from face_assets.extraction.decoding.jpeg import decode_jpegs
from face_assets.extraction.detection.boxes import compute_sides
from face_assets.extraction.pose import estimate_head_pose
from face_assets.schemas import BOX_COLUMNS, QUALITY, DropReason
from face_assets.utils.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    PixelArray,
    compute_row_dot_products,
)

# The inner face of a crop: from the brows to the chin, without hair or background.
INNER_ROWS = slice(36, 100)
INNER_COLUMNS = slice(30, 82)
INNER_WIDTH = INNER_COLUMNS.stop - INNER_COLUMNS.start
EYE_ROW_COUNT = 24  # the first rows of the inner face, which a mask leaves uncovered
# A narrow band has less contrast, and so measures sharper. With this factor, blurred faces stay
# under 0.07 and masked ones above 0.09, on either side of the default `min_sharpness`.
EYE_SHARPNESS_FACTOR = 0.85
EDGE_MARGIN = 4  # crop px from the photo's edge, where the black fill would count as detail
MIN_VALID_PIXELS = 100  # with no more than these inside the photo, the whole inner face is used
CONTRAST_PER_STD = 3  # contrast is the range within 1.5 standard deviations of the mean

# A difference of Gaussians that passes detail coarser than noise and finer than blur, in crop px.
FINE_SIGMA = 1
COARSE_SIGMA = 2
BLUR_RADIUS = 4 * COARSE_SIGMA  # of OpenCV's kernel

LANDMARK_RADIUS_FRACTION = 0.1  # of the landmarks' extent: the neighborhood that must be visible

# In degrees. A profile is valuable training data. The back, top or underside of a head is not.
MAX_YAW = 100
MAX_PITCH = 50


class QualityMeasures[Value](NamedTuple):
    """The aspects of quality, in the order in which they are checked. Larger is better."""

    contrast: Value  # gray levels between the dark and bright parts of the inner face
    side: Value  # of the box, in photo pixels
    visible: Value  # the fraction of the landmarks' neighborhoods that is inside the photo
    sharpness: Value  # fine detail relative to contrast, in the inner face or around the eyes
    detector_score: Value
    pose_margin: Value  # degrees of yaw that remain to MAX_YAW, or the equivalent in pitch
    weakest_gradient: Value  # of the detail over all directions, relative to contrast


QUALITY_DROP_REASONS = QualityMeasures(
    contrast=DropReason.BAD_EXPOSURE,
    side=DropReason.TOO_SMALL,
    visible=DropReason.CUT_OFF,
    sharpness=DropReason.BLURRY,
    detector_score=DropReason.NOT_A_FACE,
    pose_margin=DropReason.EXTREME_POSE,
    weakest_gradient=DropReason.BLURRY,
)
# score = product of min(value / saturation value, 1) ** exponent. Both were fitted by least squares
# to SFace's cosines, on half of the people of four sets, with and without degradations.
SATURATION_VALUES = QualityMeasures(
    contrast=100.0,
    side=100.0,
    visible=1.0,
    sharpness=0.23,
    detector_score=0.9,
    pose_margin=90.0,
    weakest_gradient=0.064,
)
SCORE_EXPONENTS = QualityMeasures(
    contrast=0.09,
    side=0.07,
    visible=0.2,
    sharpness=0.13,
    detector_score=1.0,
    pose_margin=0.15,
    weakest_gradient=0.4,
)


def assess_face_quality(faces: pl.DataFrame, settings: QualitySettings) -> pl.DataFrame:
    """Return the `QUALITY` rows of a non-empty batch of `FACES` rows, joined with `CROPS`."""
    yaw, pitch, roll = estimate_head_pose(faces["landmarks"].to_numpy()).T
    measures = measure_quality(faces, yaw, pitch)
    values = np.column_stack(measures)
    columns = {
        "face_id": faces["face_id"],
        "dropped": _find_drop_reasons(values, settings),
        "quality": ((values / SATURATION_VALUES).clip(0, 1) ** SCORE_EXPONENTS).prod(1),
        "yaw": yaw,
        "pitch": pitch,
        "roll": roll,
        "contrast": measures.contrast,
        "visible": measures.visible,
        "sharpness": measures.sharpness,
    }
    return pl.DataFrame(columns, QUALITY.schema)


def measure_quality(
    faces: pl.DataFrame, yaw: FloatArray, pitch: FloatArray
) -> QualityMeasures[FloatArray]:
    landmarks = faces["landmarks"].to_numpy()
    photo_sizes = faces["width", "height"].to_numpy()
    is_valid = _mask_valid_pixels(landmarks, photo_sizes)
    gray, detail = _filter_inner_faces(decode_jpegs(faces["jpeg"]))
    gray_std, sharpness = _measure_contrast_and_sharpness(gray, detail, is_valid)
    # A mask adds contrast but no detail, so a sharp face may be sharp only around its eyes.
    eye_pixels = slice(EYE_ROW_COUNT * INNER_WIDTH)
    _, eye_sharpness = _measure_contrast_and_sharpness(
        gray[:, eye_pixels], detail[:, eye_pixels], is_valid[:, eye_pixels]
    )
    return QualityMeasures(
        contrast=CONTRAST_PER_STD * gray_std,
        side=compute_sides(faces[BOX_COLUMNS].to_numpy()),
        visible=_measure_visible_fraction(landmarks, photo_sizes),
        sharpness=np.maximum(sharpness, EYE_SHARPNESS_FACTOR * eye_sharpness),
        detector_score=faces["detector_score"].to_numpy(),
        pose_margin=np.minimum(MAX_YAW - abs(yaw), MAX_YAW / MAX_PITCH * (MAX_PITCH - abs(pitch))),
        weakest_gradient=_measure_weakest_gradient(detail, is_valid) / (gray_std + 1),
    )


def _find_drop_reasons(values: FloatArray, settings: QualitySettings) -> list[str | None]:
    """Return the reason of each face's first measure that is below its threshold, if any."""
    thresholds = QualityMeasures[float](
        contrast=settings.min_contrast,
        side=settings.min_side,
        visible=settings.min_visible,
        sharpness=settings.min_sharpness,
        detector_score=settings.min_detector_score,
        pose_margin=0,
        weakest_gradient=0,
    )
    return [
        QUALITY_DROP_REASONS[is_failed.index(True)].value if any(is_failed) else None
        for is_failed in (values < thresholds).tolist()
    ]


def _mask_valid_pixels(landmarks: FloatArray, photo_sizes: IntArray) -> BoolArray:
    """Return which pixels of each inner face lie inside the photo: (face_count, pixel_count)."""
    grid = np.mgrid[INNER_ROWS, INNER_COLUMNS]
    transforms = estimate_transforms(landmarks)
    is_valid = np.ones((len(landmarks), grid[0].size), bool)
    corners = grid[:, [0, 0, -1, -1], [0, -1, 0, -1]]
    is_cut = ~_is_inside_photo(corners, transforms, photo_sizes).all(1)  # of few faces
    is_valid[is_cut] = _is_inside_photo(
        grid.reshape(2, -1), transforms[is_cut], photo_sizes[is_cut]
    )
    has_too_few_pixels = np.count_nonzero(is_valid, axis=1) <= MIN_VALID_PIXELS
    is_valid[has_too_few_pixels] = True
    return is_valid


def _is_inside_photo(points: IntArray, transforms: FloatArray, photo_sizes: IntArray) -> BoolArray:
    """Return shape (face_count, point_count). `points` has crop rows, then crop columns."""
    rows, columns = points
    crop_points = np.stack([columns, rows, np.ones(len(rows))])
    photo_points = (transforms @ crop_points).astype(np.float32)  # (face_count, 2, point_count)
    margins = EDGE_MARGIN * compute_resolutions(transforms)[:, None, None]
    return ((photo_points > margins) & (photo_points < photo_sizes[..., None] - margins)).all(1)


def _filter_inner_faces(crops: PixelArray) -> tuple[FloatArray, FloatArray]:
    """Return the gray levels and their fine detail, each of shape (face_count, pixel_count)."""
    padded_rows = slice(INNER_ROWS.start - BLUR_RADIUS, INNER_ROWS.stop + BLUR_RADIUS)
    padded_columns = slice(INNER_COLUMNS.start - BLUR_RADIUS, INNER_COLUMNS.stop + BLUR_RADIUS)
    padded_faces = crops[:, padded_rows, padded_columns]

    def remove_padding(stacked_image: FloatArray) -> FloatArray:
        images = stacked_image.reshape(padded_faces.shape[:3])
        return images[:, BLUR_RADIUS:-BLUR_RADIUS, BLUR_RADIUS:-BLUR_RADIUS].reshape(len(crops), -1)

    stacked_faces = padded_faces.reshape(-1, *padded_faces.shape[2:])  # one call filters them all
    gray = cv2.cvtColor(stacked_faces, cv2.COLOR_RGB2GRAY).astype(np.float32)
    detail = apply_band_pass(gray, FINE_SIGMA, COARSE_SIGMA)
    return remove_padding(gray), remove_padding(detail)


def _measure_contrast_and_sharpness(
    gray: FloatArray, detail: FloatArray, is_valid: BoolArray
) -> tuple[FloatArray, FloatArray]:
    """Return the standard deviation of the valid gray levels, and their detail relative to it."""
    weights = _compute_pixel_weights(is_valid)
    deviations = gray - compute_row_dot_products(gray, weights)[:, None]
    gray_std = np.sqrt(compute_row_dot_products(deviations**2, weights))
    detail_rms = np.sqrt(compute_row_dot_products(detail**2, weights))
    return gray_std, detail_rms / (gray_std + 1)


def _measure_weakest_gradient(detail: FloatArray, is_valid: BoolArray) -> FloatArray:
    """Return the root of the structure tensor's smaller eigenvalue, which motion blur lowers."""
    images = detail.reshape(len(detail), -1, INNER_WIDTH)
    # Central differences at every second pixel, which suffices after a blur.
    x_gradients = np.diff(images[:, 1:-1:2, ::2], axis=2).reshape(len(detail), -1) / 2
    y_gradients = np.diff(images[:, ::2, 1:-1:2], axis=1).reshape(len(detail), -1) / 2
    is_sample_valid = is_valid.reshape(images.shape)[:, 1:-1:2, 1:-1:2]
    weights = _compute_pixel_weights(is_sample_valid.reshape(len(detail), -1))
    xx = compute_row_dot_products(x_gradients**2, weights)
    yy = compute_row_dot_products(y_gradients**2, weights)
    xy = compute_row_dot_products(x_gradients * y_gradients, weights)
    return np.sqrt((xx + yy - np.hypot(xx - yy, 2 * xy)).clip(0) / 2)


def _compute_pixel_weights(is_valid: BoolArray) -> FloatArray:
    """Return weights for a mean by dot product, which is far faster than a masked reduction."""
    weights = is_valid.astype(np.float32)
    return weights / weights.sum(1, keepdims=True).clip(MIN_VALID_PIXELS)


def _measure_visible_fraction(landmarks: FloatArray, photo_sizes: IntArray) -> FloatArray:
    """Return the mean fraction of a small square around each landmark that is inside the photo."""
    extents = np.ptp(landmarks, axis=1).max(1).clip(1)
    radii = LANDMARK_RADIUS_FRACTION * extents[:, None, None]
    edge_distances = np.minimum(landmarks, photo_sizes[:, None] - landmarks)
    visible_sides = (edge_distances / radii / 2 + 0.5).clip(0, 1)
    return visible_sides.prod(-1).mean(1)
