import numpy as np
import pytest
from PIL import Image

from face_assets.errors import InputError
from face_assets.extraction.cropping import extract_central_crops, extract_faces
from face_assets.extraction.decoding.jpeg import decode_jpeg, encode_jpeg
from face_assets.extraction.detection.detector import Detector
from face_assets_tests.support.photos import load_face

BLANK_PHOTO = encode_jpeg(np.full((100, 150, 3), 40, np.uint8))


@pytest.fixture(scope="module")
def detector(bundle):
    return Detector(bundle.detector)


@pytest.fixture(scope="module")
def group_photo():
    """A small face in the center, and a larger one to its left."""
    image = Image.new("RGB", (500, 200), "darkgreen")
    image.paste(load_face(1), (204, 44))
    image.paste(load_face(3).resize((138, 168)), (20, 16))
    return encode_jpeg(np.asarray(image))


def test_all_faces_are_extracted_largest_first(detector, group_photo):
    faces, crops = extract_faces(group_photo, detector)
    assert faces.boxes[:, [0, 2]].mean(1) == pytest.approx([89, 250], abs=10)
    assert crops.shape == (2, 112, 112, 3)


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_rotated_photo_gives_the_upright_crop(detector, quarter_turns):
    pixels = np.asarray(load_face(1))
    _, [expected] = extract_faces(encode_jpeg(pixels), detector)
    _, [crop] = extract_faces(encode_jpeg(np.rot90(pixels, quarter_turns)), detector)
    assert abs(crop.astype(int) - expected)[30:100, 30:82].mean() < 10


def test_photo_without_a_face_gives_no_crops(detector):
    faces, crops = extract_faces(BLANK_PHOTO, detector)
    assert len(faces) == 0
    assert crops.shape == (0, 112, 112, 3)


def test_unsupported_file_raises_input_error(detector):
    with pytest.raises(InputError, match="supported image format"):
        extract_faces(b"plain text", detector)


def test_central_crop_is_of_the_most_central_face_or_of_the_photo(detector, group_photo):
    _, (_, expected) = extract_faces(group_photo, detector)
    crops, faceless_count = extract_central_crops([group_photo, BLANK_PHOTO], lambda: detector)
    assert abs(crops[0].astype(int) - expected).mean() < 5
    assert (crops[1] == 40).all()
    assert faceless_count == 1


def test_aligned_photos_need_no_detector():
    encoded_crop = encode_jpeg(np.asarray(load_face(1).resize((112, 112))))
    [crop], faceless_count = extract_central_crops([encoded_crop], load_detector=pytest.fail)
    assert np.array_equal(crop, decode_jpeg(encoded_crop))
    assert faceless_count == 0
