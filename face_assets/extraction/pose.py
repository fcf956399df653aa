"""Head pose from five landmarks. `landmarks` has shape (face_count, 5, 2)."""

import numpy as np

from face_assets.extraction.alignment import LANDMARK_TEMPLATE
from face_assets.utils.arrays import FloatArray

LANDMARK_DEPTHS = (0, 0, -20, -2, -2)  # in template pixels. The nose is nearest to the camera
HEAD_MODEL = np.column_stack([LANDMARK_TEMPLATE, LANDMARK_DEPTHS])


def estimate_head_pose(landmarks: FloatArray) -> FloatArray:
    """Return approximate yaw, pitch and roll in degrees, shape (face_count, 3).

    An affine camera is fitted by least squares from `HEAD_MODEL` to the landmarks. The cross
    product of its two axes is the line of sight, in the head's coordinates.
    """
    cameras = np.linalg.pinv(HEAD_MODEL - HEAD_MODEL.mean(0)) @ landmarks
    sight_x, sight_y, sight_z = np.cross(cameras[..., 0], cameras[..., 1]).T
    yaw = np.degrees(np.arctan2(sight_x, sight_z))
    pitch = np.degrees(np.arctan2(sight_y, np.hypot(sight_x, sight_z)))
    return np.column_stack([yaw, pitch, compute_roll(landmarks)])


def compute_roll(landmarks: FloatArray) -> FloatArray:
    """Return each face's clockwise rotation in its photo, in degrees."""
    eyes_to_mouth = landmarks[:, 3:].mean(1) - landmarks[:, :2].mean(1)
    return np.degrees(np.arctan2(-eyes_to_mouth[:, 0], eyes_to_mouth[:, 1]))
