import cv2
import numpy as np
import polars as pl
import pytest

from face_assets.config import QualitySettings
from face_assets.extraction import quality
from face_assets.extraction.alignment import estimate_transforms, warp_crop
from face_assets.extraction.decoding.jpeg import encode_jpeg
from face_assets_tests.support.photos import load_face

LANDMARKS = np.array([[[27.0, 52], [62, 51], [45, 70], [31, 88], [60, 89]]])  # of load_face(1)


@pytest.fixture
def classifier(monkeypatch):
    """A function from a face's defects to its row of the quality table."""

    def classify_face(degrade_pixels=np.copy, side=80.0, detector_score=0.9, yaw=0.0, pitch=0.0):
        monkeypatch.setattr(quality, "estimate_head_pose", lambda _: np.array([[yaw, pitch, 0]]))
        pixels = degrade_pixels(np.asarray(load_face(1)))
        [transform] = estimate_transforms(LANDMARKS)
        face = {
            "face_id": "face_0",
            "jpeg": [encode_jpeg(warp_crop(pixels, transform))],
            "width": pixels.shape[1],
            "height": pixels.shape[0],
            "x1": 0.0,
            "y1": 0.0,
            "x2": side,
            "y2": side,
            "landmarks": pl.Series(LANDMARKS),
            "detector_score": detector_score,
        }
        return quality.assess_face_quality(pl.DataFrame(face), QualitySettings()).row(0, named=True)

    return classify_face


@pytest.mark.parametrize(
    ("defect", "expected_reason"),
    [
        ({"degrade_pixels": lambda pixels: cv2.GaussianBlur(pixels, (0, 0), 5)}, "blurry"),
        ({"degrade_pixels": lambda pixels: pixels // 40}, "bad_exposure"),
        ({"degrade_pixels": lambda pixels: 255 - pixels // 40}, "bad_exposure"),
        ({"degrade_pixels": lambda pixels: pixels[:, :50]}, "cut_off"),
        ({"side": 20.0}, "too_small"),
        ({"detector_score": 0.4}, "not_a_face"),
        ({"yaw": -120}, "extreme_pose"),
        ({"pitch": 60}, "extreme_pose"),
    ],
)
def test_each_defect_has_its_reason_and_lowers_the_score(classifier, defect, expected_reason):
    result = classifier(**defect)
    assert result["dropped"] == expected_reason
    assert result["quality"] < classifier()["quality"]


@pytest.mark.parametrize("yaw", [0, 85, -90])
def test_sharp_frontal_faces_and_profiles_are_usable(classifier, yaw):
    assert classifier(yaw=yaw)["dropped"] is None


@pytest.mark.parametrize("gray_level", [20, 240])
def test_mask_does_not_make_a_sharp_face_blurry(classifier, gray_level):
    def draw_mask(pixels):
        masked = pixels // 2 + (0 if gray_level > 128 else 127)
        masked[62:] = gray_level
        return masked

    assert classifier(draw_mask)["sharpness"] > 0.8 * classifier()["sharpness"]


def test_motion_blur_scores_below_a_milder_blur_of_equal_sharpness(classifier):
    motion_blurred = classifier(lambda pixels: cv2.blur(pixels, (21, 1)))
    defocused = classifier(lambda pixels: cv2.GaussianBlur(pixels, (0, 0), 1.8))
    assert motion_blurred["sharpness"] >= defocused["sharpness"]
    assert motion_blurred["quality"] < defocused["quality"]
