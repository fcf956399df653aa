"""Converting any image mode and ICC profile to sRGB."""

import io
from functools import lru_cache
from math import ceil

import numpy as np
from PIL import Image, ImageCms
from PIL.ImageCms import ImageCmsTransform

from face_assets.utils.arrays import PixelArray

STRIP_PIXELS = 2**22  # converted at a time, so that a large photo is not copied whole
SRGB_TOLERANCE = 2  # 8-bit levels. A profile that changes no color by more counts as sRGB
MODES_BY_COLOR_SPACE = {"RGB": "RGB", "GRAY": "L", "CMYK": "CMYK"}


@lru_cache(32)
def build_srgb_transform(icc_profile: bytes | None) -> ImageCmsTransform | None:
    """Return None for sRGB itself, and for a damaged profile, which viewers ignore too."""
    if not icc_profile:
        return None
    try:
        source_profile = ImageCms.ImageCmsProfile(io.BytesIO(icc_profile))
        mode = MODES_BY_COLOR_SPACE[source_profile.profile.xcolor_space.strip()]
        srgb_profile = ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(source_profile, srgb_profile, mode, "RGB")
    except (OSError, KeyError, ImageCms.PyCMSError):
        return None
    return None if _is_identity_transform(transform) else transform


def _is_identity_transform(transform: ImageCmsTransform) -> bool:
    random_colors = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
    sample = Image.fromarray(random_colors).convert(transform.input_mode)
    differences = np.asarray(transform.apply(sample), int) - np.asarray(sample.convert("RGB"))
    return bool(abs(differences).max() <= SRGB_TOLERANCE)


def apply_srgb_transform(pixels: PixelArray, transform: ImageCmsTransform | None) -> PixelArray:
    """Convert RGB pixels that were decoded without their RGB or gray profile."""
    if transform is None or transform.input_mode == "CMYK":
        return pixels
    image = Image.fromarray(pixels).convert(transform.input_mode)
    return np.asarray(transform.apply(image))


def convert_to_rgb(
    image: Image.Image, transform: ImageCmsTransform | None, reduction: int
) -> PixelArray:
    """Return uint8 RGB pixels, `reduction` times smaller, and white where they are transparent.

    `transform` is applied only to a CMYK image. See `apply_srgb_transform` for the others.
    """
    is_unit_range = image.mode == "F" and image.getextrema()[1] <= 1  # type: ignore[operator]
    pixels = np.empty((ceil(image.height / reduction), ceil(image.width / reduction), 3), np.uint8)
    strip_height = reduction * ceil(STRIP_PIXELS / image.width / reduction)
    for top in range(0, image.height, strip_height):
        bottom = top + strip_height
        strip = image.crop((0, top, image.width, min(bottom, image.height)))
        strip = _convert_strip(strip, transform, is_unit_range)
        pixels[top // reduction : bottom // reduction] = np.asarray(strip.reduce(reduction))
    return pixels


def _convert_strip(
    strip: Image.Image, transform: ImageCmsTransform | None, is_unit_range: bool
) -> Image.Image:
    if strip.mode.startswith("I"):  # Pillow would clip 16-bit gray to white
        strip = Image.fromarray((np.asarray(strip) >> 8).astype(np.uint8))
    elif is_unit_range:  # Pillow would round floats between 0 and 1 to black
        strip = strip.point(lambda value: 255 * value)
    elif transform and transform.input_mode == strip.mode == "CMYK":
        strip = transform.apply(strip)
    if strip.has_transparency_data:
        background = Image.new("RGBA", strip.size, "white")
        strip = Image.alpha_composite(background, strip.convert("RGBA"))
    return strip.convert("RGB")
