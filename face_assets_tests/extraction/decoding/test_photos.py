import io
import re
from math import ceil

import numpy as np
import pi_heif
import pillow_heif
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageCms, ImageOps

from face_assets.extraction.decoding.photos import InvalidPhotoError, open_photo
from face_assets.schemas import DropReason
from face_assets_tests.support.photos import load_face

pillow_heif.register_heif_opener()  # provides the encoder
pi_heif.register_heif_opener(thumbnails=False)  # restores the product's decoder

# From an upright image to the pixels that are stored with each EXIF orientation.
STORAGE_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}
FORMATS = ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF", "PPM"]
FAST_ENCODER_OPTIONS = {"AVIF": {"speed": 10}, "HEIF": {"enc_params": {"preset": "ultrafast"}}}


def encode_image(image, image_format, **options):
    file = io.BytesIO()
    image.save(file, image_format, **FAST_ENCODER_OPTIONS.get(image_format, {}), **options)
    return file.getvalue()


def build_exif(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif.tobytes()


def encode_oriented_face(image_format, orientation):
    stored_image = load_face(1).transpose(STORAGE_TRANSPOSES[orientation])
    return encode_image(stored_image, image_format, exif=build_exif(orientation))


def encode_dng(image, orientation=1):
    """Return a DNG as cameras write them: a thumbnail first, and the sensor data in a SubIFD."""
    tags = [
        (ExifTags.Base.DNGVersion, "B", 4, (1, 4, 0, 0)),
        (ExifTags.Base.Make, "s", 0, "Test"),
        (ExifTags.Base.Orientation, "H", 1, orientation),
    ]
    bayer_tags = [
        (ExifTags.Base.CFARepeatPatternDim, "H", 2, (2, 2)),
        (33422, "B", 4, (0, 1, 1, 2)),  # TIFF/EP's CFAPattern
    ]
    thumbnail = np.zeros((12, 16, 3), np.uint8)
    linear_levels = (np.asarray(image.convert("L")) / 255) ** 2.2
    sensor_data = (65535 * linear_levels).astype(np.uint16)
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        writer.write(thumbnail, subfiletype=1, subifds=1, extratags=tags, metadata=None)
        writer.write(sensor_data, photometric="CFA", extratags=bayer_tags, metadata=None)
    return file.getvalue()


def assert_decodes_to_face(encoded):
    photo = open_photo(encoded)
    expected = load_face(1)
    assert photo.size == expected.size
    assert abs(photo.decode_pixels().astype(int) - np.asarray(expected)).mean() < 5


@pytest.mark.parametrize("image_format", FORMATS)
def test_every_format_decodes_to_the_same_pixels(image_format):
    assert_decodes_to_face(encode_image(load_face(1), image_format))


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF", "HEIF", "AVIF"])
@pytest.mark.parametrize("orientation", STORAGE_TRANSPOSES)
def test_exif_orientation_is_applied(image_format, orientation):
    assert_decodes_to_face(encode_oriented_face(image_format, orientation))


def test_png_orientation_is_read_after_the_pixel_data():
    encoded = encode_oriented_face("PNG", orientation=6)
    exif_start = encoded.index(b"eXIf") - 4
    data_start = encoded.index(b"IDAT") - 4
    data_end = encoded.rindex(b"IEND") - 4
    exif_chunk = encoded[exif_start:data_start]
    data_chunks = encoded[data_start:data_end]
    assert_decodes_to_face(encoded[:exif_start] + data_chunks + exif_chunk + encoded[data_end:])


@pytest.mark.parametrize("mode", ["L", "LA", "RGBA", "CMYK"])
def test_color_modes_are_converted_to_rgb(mode):
    assert_decodes_to_face(encode_image(load_face(1).convert(mode), "TIFF"))


@pytest.mark.parametrize("image_format", ["PNG", "TIFF", "PPM"])
def test_16_bit_gray_is_not_clipped(image_format):
    levels = np.asarray(load_face(1).convert("L")).astype(np.uint16) * 257
    assert_decodes_to_face(encode_image(Image.fromarray(levels), image_format))


@pytest.mark.parametrize("white_level", [1, 255])
def test_floating_point_gray_is_scaled_by_its_range(white_level):
    image = load_face(1).convert("F").point(lambda level: level * white_level / 255)
    assert_decodes_to_face(encode_image(image, "TIFF"))


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF", "HEIF"])
def test_icc_profile_is_applied(image_format):
    srgb_profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped_tags = {b"rXYZ": b"bXYZ", b"bXYZ": b"rXYZ"}
    bgr_profile = re.sub(b"[rb]XYZ", lambda match: swapped_tags[match[0]], srgb_profile)
    expected = (np.asarray(load_face(1)) * [1, 0.7, 0.4]).astype(np.uint8)
    bgr_image = Image.fromarray(expected[..., ::-1])
    photo = open_photo(encode_image(bgr_image, image_format, icc_profile=bgr_profile))
    assert abs(photo.decode_pixels().astype(int) - expected).mean() < 5


def test_damaged_icc_profile_is_ignored():
    assert_decodes_to_face(encode_image(load_face(1), "JPEG", icc_profile=b"not a profile"))


@pytest.mark.parametrize("image_format", FORMATS)
def test_truncated_file_is_rejected(image_format):
    encoded = encode_image(load_face(1), image_format)
    for kept_fraction in (0.02, 0.5, 0.9):
        with pytest.raises(InvalidPhotoError):
            open_photo(encoded[: int(len(encoded) * kept_fraction)]).decode_pixels()


@pytest.mark.parametrize("kept_fraction", [0.4, 0.9])
def test_truncated_jpeg_is_rejected_despite_an_end_marker(kept_fraction):
    encoded = encode_image(load_face(1), "JPEG")
    truncated = encoded[: int(len(encoded) * kept_fraction)] + b"\xff\xd9"
    with pytest.raises(InvalidPhotoError, match="truncated"):
        open_photo(truncated).decode_pixels()


def test_jpeg_with_a_harmless_defect_is_decoded():
    encoded = encode_image(Image.new("RGB", (99, 99), "gray"), "JPEG")  # libjpeg's fill color
    defective = encoded.replace(b"\xff\xda", b"stray\xff\xda")
    expected = open_photo(encoded).decode_pixels()
    assert np.array_equal(open_photo(defective).decode_pixels(), expected)


def test_oversized_photo_is_rejected_from_its_header():
    with pytest.raises(InvalidPhotoError, match="30000 x 30000") as raised:
        open_photo(b"P5 30000 30000 255 ")
    assert raised.value.reason == DropReason.TOO_LARGE


@given(
    orientation=st.integers(1, 8),
    scale=st.sampled_from([1, 0.5, 0.2, 0.1]),
    shape=st.tuples(st.integers(64, 300), st.integers(1, 300)),
    corner=st.tuples(st.floats(-0.2, 1.2), st.floats(-0.2, 1.2)),
    options=st.sampled_from(
        [{}, {"progressive": True}, {"restart_marker_rows": 1}, {"subsampling": 0}]
    ),
)
@settings(max_examples=200)
def test_jpeg_region_matches_pillow(orientation, scale, shape, corner, options):
    noise = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    encoded = encode_image(Image.fromarray(noise), "JPEG", exif=build_exif(orientation), **options)
    image = Image.open(io.BytesIO(encoded))
    image.draft(None, (ceil(image.width * scale), ceil(image.height * scale)))
    expected = np.asarray(ImageOps.exif_transpose(image))

    photo = open_photo(encoded)
    corner_fractions = np.add([corner], [[0], [0.2]])
    pixels = photo.decode_pixels(scale, region=tuple((corner_fractions * photo.size).ravel()))

    pixel_corners = (corner_fractions.clip(0) * expected.shape[1::-1]).round().astype(int)
    (left, top), (right, bottom) = pixel_corners
    assert pixels.shape == expected.shape
    assert np.array_equal(pixels[top:bottom, left:right], expected[top:bottom, left:right])


@pytest.mark.parametrize("orientation", [1, 6])
def test_raw_file_decodes_to_its_sensor_image(orientation):
    upright = load_face(1).resize((368, 448))
    stored = upright.transpose(STORAGE_TRANSPOSES[6]) if orientation == 6 else upright
    photo = open_photo(encode_dng(stored, orientation))
    assert photo.size == upright.size
    green_levels = photo.decode_pixels()[..., 1].ravel()
    assert np.corrcoef(green_levels, np.ravel(upright.convert("L")))[0, 1] > 0.98
    with pytest.raises(InvalidPhotoError, match="RAW"):
        open_photo(encode_dng(stored)[:500]).decode_pixels()


def test_lossless_encoding_removes_metadata_and_converts_only_if_needed():
    plain = encode_image(load_face(1), "JPEG")
    annotated = encode_image(load_face(1), "JPEG", exif=build_exif(1), comment=b"a name")
    assert open_photo(annotated).encode_losslessly() == (plain, "jpg")

    encoded, suffix = open_photo(encode_oriented_face("JPEG", orientation=6)).encode_losslessly()
    assert suffix == "png"
    assert_decodes_to_face(encoded)
