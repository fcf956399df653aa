import numpy as np

from face_assets.extraction.alignment import LANDMARK_TEMPLATE
from face_assets.extraction.pose import estimate_head_pose


def test_yaw_follows_the_nose_and_roll_follows_the_rotation():
    shifted_nose = LANDMARK_TEMPLATE.copy()
    shifted_nose[2, 0] += 20
    rotated = LANDMARK_TEMPLATE @ [[0, 1], [-1, 0]]
    poses = estimate_head_pose(np.stack([LANDMARK_TEMPLATE, shifted_nose, rotated]))
    frontal_pose, turned_pose, rotated_pose = poses
    assert abs(frontal_pose).max() < 1
    assert abs(turned_pose[0]) > 40
    assert np.allclose(rotated_pose, [0, 0, 90], atol=1)
