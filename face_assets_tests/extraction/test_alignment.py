import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from insightface.utils import face_align

from face_assets.extraction.alignment import (
    LANDMARK_TEMPLATE,
    align_faces,
    estimate_transforms,
    warp_crop,
)
from face_assets.extraction.decoding.photos import Photo
from face_assets_tests.support.photos import load_face

LANDMARKS = np.array([[27.0, 52], [62, 51], [45, 70], [31, 88], [60, 89]])  # of load_face(1)


def align_face(image, landmarks):
    [transform] = estimate_transforms(landmarks[None])
    return warp_crop(np.asarray(image), transform).astype(int)


def test_template_matches_insightface():
    assert np.allclose(LANDMARK_TEMPLATE, face_align.arcface_dst)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@given(seed=st.integers(0, 1000))
def test_crop_matches_insightface(seed):
    rng = np.random.default_rng(seed)
    landmarks = LANDMARKS + rng.normal(0, 3, (5, 2)) + rng.normal(0, 15, 2)
    expected = face_align.norm_crop(np.asarray(load_face(1)), landmarks)
    assert abs(align_face(load_face(1), landmarks) - expected).mean() < 0.3


def test_enlarged_face_gives_the_same_crop():
    expected = align_face(load_face(1), LANDMARKS)
    crop = align_face(load_face(1).resize((920, 1120)), LANDMARKS * 10 + 4.5)
    assert abs(crop - expected)[10:100, 25:90].mean() < 2


def test_reduced_jpeg_decoding_gives_nearly_the_same_crop():
    file = io.BytesIO()
    load_face(1).resize((920, 1120)).save(file, "JPEG", quality=95)
    landmarks = LANDMARK_TEMPLATE * 4.3 + (200, 333)
    expected = align_face(Photo(file).decode_pixels(), landmarks)
    [crop] = align_faces(Photo(file), estimate_transforms(landmarks[None]))
    assert 0 < abs(crop - expected).mean() < 1


@given(
    photo_shape=st.tuples(st.integers(1, 40), st.integers(1, 40)),
    scale=st.floats(0.1, 50),
    offset=st.tuples(st.floats(-3000, 3000), st.floats(-3000, 3000)),
)
def test_landmarks_at_any_position_give_a_full_size_crop(photo_shape, scale, offset):
    pixels = np.ones((*photo_shape, 3), np.uint8)
    assert align_face(pixels, LANDMARK_TEMPLATE * scale + offset).shape == (112, 112, 3)
