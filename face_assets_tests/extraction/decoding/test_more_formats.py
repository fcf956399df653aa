import io
import sys

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageOps

from face_assets.extraction.decoding.photos import InvalidPhotoError, open_photo
from face_assets_tests.extraction.decoding.test_photos import (
    STORAGE_TRANSPOSES,
    build_exif,
    encode_image,
    encode_oriented_face,
)
from face_assets_tests.support.direct_runs import run_direct_clean
from face_assets_tests.support.photos import load_face, save_people
from face_assets_tests.support.projects import read_manifest


def load_color_face():
    return np.asarray(ImageOps.colorize(load_face(1).convert("L"), "navy", "orange"))


def assert_decodes_to(encoded, expected):
    photo = open_photo(bytes(encoded))
    assert photo.size == expected.shape[1::-1]
    assert np.abs(photo.decode_pixels() - expected.astype(float)).mean() < 4


@pytest.mark.parametrize(
    ("convert_pixels", "options"),
    [
        (lambda pixels: pixels, {"distance": 1}),
        (lambda pixels: pixels, {"lossless": True, "usecontainer": True}),
        (lambda pixels: pixels.astype(np.uint16) * 257, {"lossless": True}),
        (lambda pixels: pixels.astype(np.uint16) * 4, {"lossless": True, "bitspersample": 10}),
        (
            lambda pixels: ((pixels / np.float32(255) + 0.055) / 1.055) ** 2.4,
            {"distance": 1, "transfer": "linear"},
        ),
        (lambda pixels: np.stack([pixels, 255 - pixels]), {"lossless": True}),
    ],
    ids=["lossy", "lossless", "16_bits", "10_bits", "linear_float", "animation"],
)
def test_jpeg_xl_decodes_to_srgb(convert_pixels, options):
    expected = load_color_face()
    encoded = imagecodecs.jpegxl_encode(convert_pixels(expected), effort=1, **options)
    assert_decodes_to(encoded, expected)
    with pytest.raises(InvalidPhotoError):
        open_photo(bytes(encoded[:300])).decode_pixels()


@pytest.mark.parametrize("orientation", [3, 6])
def test_jpeg_xl_from_a_jpeg_is_upright(orientation):
    encoded = imagecodecs.jpegxl_encode_jpeg(encode_oriented_face("JPEG", orientation))
    assert_decodes_to(encoded, np.asarray(load_face(1)))


def test_gray_jpeg_xl_is_grayscale():
    encoded = imagecodecs.jpegxl_encode(np.asarray(load_face(1).convert("L")), effort=1)
    assert open_photo(bytes(encoded)).is_grayscale
    assert_decodes_to(encoded, np.asarray(load_face(1)))


def test_mpo_gives_its_first_image_upright():
    first, second = (load_face(person).transpose(STORAGE_TRANSPOSES[6]) for person in (1, 2))
    encoded = encode_image(first, "MPO", save_all=True, append_images=[second], exif=build_exif(6))
    assert Image.open(io.BytesIO(encoded)).n_frames == 2
    assert_decodes_to(encoded, np.asarray(load_face(1)))


def test_jpeg_xl_is_read_once_its_extra_is_installed(tmp_path, monkeypatch):
    photos = save_people(tmp_path / "photos", [1], [2])
    (photos / "a.jxl").write_bytes(imagecodecs.jpegxl_encode(np.asarray(load_face(1)), effort=1))
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "imagecodecs", None)
        run_direct_clean(photos, tmp_path / "project")
    assert ".[jxl]" in read_manifest(tmp_path / "project").filter(source="a.jxl")["detail"].item()
    run_direct_clean(photos, tmp_path / "project")
    assert read_manifest(tmp_path / "project")["identity"].count() == 2
