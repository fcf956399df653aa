"""Opening, validating and decoding a user's photo in any supported format."""

import errno
import io
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from statistics import fmean
from typing import BinaryIO

import cv2
import pi_heif
from PIL import Image, UnidentifiedImageError
from PIL.ImageCms import ImageCmsTransform

from face_assets.errors import InputError
from face_assets.extraction.decoding.camera_raw import (
    CameraRaw,
    is_camera_raw,
    skip_tiff_thumbnails,
)
from face_assets.extraction.decoding.colors import (
    apply_srgb_transform,
    build_srgb_transform,
    convert_to_rgb,
)
from face_assets.extraction.decoding.jpeg import END_OF_IMAGE, decode_top_rows, strip_metadata
from face_assets.extraction.decoding.jpeg_xl import JpegXlImage, is_jpeg_xl
from face_assets.extraction.decoding.memory_budget import SLOT_PIXELS, reserve_pixels
from face_assets.extraction.decoding.orientation import UPRIGHT, read_orientation
from face_assets.extraction.library_settings import override_pillow_settings
from face_assets.schemas import DropReason
from face_assets.utils.arrays import PixelArray

SUPPORTED_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF", "PPM")
MAX_PIXELS = 250_000_000
JPEG_FILL_COLORS = (128, (128, 128, 128))  # libjpeg's gray for the blocks that a scan lacks
TRUNCATION_TEST_BYTES = 4096

Size = tuple[int, int]  # width, height
Region = tuple[float, float, float, float]  # x1, y1, x2, y2 in the upright photo's pixels


class InvalidPhotoError(InputError):
    """A file cannot be used as a photo. `reason` and `detail` go into its row of the manifest."""

    def __init__(self, reason: DropReason, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail

    def __str__(self) -> str:
        return self.detail


class Photo:
    """A photo whose header has been read and validated. Its pixels can be decoded once.

    Attributes:
        size: The width and height of the upright photo.
        quantization_step: The mean of a JPEG's luminance table, or 0 for another format.
        is_grayscale: Whether the file has one color channel.
    """

    def __init__(self, file: BinaryIO) -> None:
        self.size: Size
        self.quantization_step = 0.0
        self.is_grayscale = False
        self._file = file
        self._camera_raw: CameraRaw | None = None
        self._orientation = UPRIGHT
        self._srgb_transform: ImageCmsTransform | None = None
        _register_heif_decoder()
        with override_pillow_settings(), _translate_decoder_errors():
            if is_camera_raw(file):
                self._camera_raw = CameraRaw(file)
                self.size = self._camera_raw.size
                _check_pixel_count(self.size)
            else:
                self._image = _open_image(file)
                self._read_header()

    @property
    def needs_color_conversion(self) -> bool:
        """Whether it is sensor data, or has an ICC profile other than sRGB."""
        return bool(self._camera_raw or self._srgb_transform)

    def decode_pixels(self, scale: float = 1.0, region: Region | None = None) -> PixelArray:
        """Return the upright sRGB photo at `scale` or larger. Outside `region` it may be black."""
        [pixels] = self.extract_images(scale, region, lambda pixels: [pixels])
        return pixels

    def extract_images(
        self,
        scale: float,
        region: Region | None,
        cut_images: Callable[[PixelArray], list[PixelArray]],
    ) -> list[PixelArray]:
        """Decode as `decode_pixels` does, and return the sRGB images that `cut_images` makes.

        The full-size pixels exist only within the memory budget, and only the small images pay for
        color conversion.
        """
        with self._reserve_memory(scale):
            images = cut_images(self._decode_upright_pixels(scale, region))
        return [apply_srgb_transform(image, self._srgb_transform) for image in images]

    def encode_losslessly(self) -> tuple[bytes, str]:
        """Return the photo without metadata and its suffix: "jpg" if it needs no conversion."""
        self._file.seek(0)
        encoded = self._file.read()
        pixels = self.decode_pixels()  # also detects a truncated file
        needs_conversion = self._orientation != UPRIGHT or self.needs_color_conversion
        if self._is_plain_jpeg() and self._image.format != "MPO" and not needs_conversion:
            return strip_metadata(encoded), "jpg"
        _, buffer = cv2.imencode(".png", pixels[..., ::-1])
        return buffer.tobytes(), "png"

    def _reserve_memory(self, scale: float) -> AbstractContextManager[None]:
        # A JPEG is reduced by a power of two, so it may have up to twice the requested scale.
        max_decoded_scale = min(1, 2 * scale) if self._is_plain_jpeg() else 1
        return reserve_pixels(math.prod(self.size) * max_decoded_scale**2)

    def _read_header(self) -> None:
        image = self._image
        if image.format == "TIFF":
            skip_tiff_thumbnails(image)
        _check_pixel_count(image.size)
        self._orientation = read_orientation(image, self._file)
        self._srgb_transform = build_srgb_transform(image.info.get("icc_profile"))
        self.size = (image.height, image.width) if self._orientation.is_transposed else image.size
        self.is_grayscale = Image.getmodebase(image.mode) == "L"
        if quantization_tables := getattr(image, "quantization", None):
            self.quantization_step = fmean(quantization_tables[min(quantization_tables)])

    def _is_plain_jpeg(self) -> bool:
        """Return whether simplejpeg, which is faster than Pillow, can decode this photo."""
        return (
            not self._camera_raw
            and self._image.format in ("JPEG", "MPO")
            and self._image.mode in ("RGB", "L")
        )

    def _decode_upright_pixels(self, scale: float, region: Region | None) -> PixelArray:
        with _translate_decoder_errors():
            if self._camera_raw:
                return self._camera_raw.decode_pixels(scale)
            width, height = (math.ceil(side * scale) or 1 for side in self._image.size)
            self._image.draft(None, (width, height))  # selects a JPEG's reduced size
            if self._is_plain_jpeg():
                with suppress(ValueError):  # Pillow decides whether the defect is harmless
                    return self._decode_with_simplejpeg(region or (0, 0, *self.size))
            with override_pillow_settings():
                return self._decode_with_pillow(scale, draft_size=(width, height))

    def _decode_with_simplejpeg(self, region: Region) -> PixelArray:
        """Decode only down to the last stored row that `region` covers."""
        axis = 0 if self._orientation.is_transposed else 1  # the stored rows follow along it
        if self._orientation.row_step > 0:
            height_fraction = region[axis + 2] / self.size[axis]
        else:
            height_fraction = 1 - region[axis] / self.size[axis]
        self._file.seek(0)
        pixels = decode_top_rows(self._file.read(), self._image.size, height_fraction)
        return self._orientation.orient_pixels(pixels)

    def _decode_with_pillow(self, scale: float, draft_size: Size) -> PixelArray:
        image = self._image
        image.load()
        is_jpeg = image.format == "JPEG"
        if is_jpeg and self._is_truncated_jpeg(draft_size):
            raise InvalidPhotoError(DropReason.UNREADABLE, "image file is truncated")
        is_halved = scale <= 0.5 and not is_jpeg and math.prod(self.size) > SLOT_PIXELS
        pixels = convert_to_rgb(image, self._srgb_transform, reduction=2 if is_halved else 1)
        image.close()  # frees its pixels while the memory is reserved
        return self._orientation.orient_pixels(pixels)

    def _is_truncated_jpeg(self, draft_size: Size) -> bool:
        """libjpeg fills a short scan with gray. Only then do more scan bytes change the pixels."""
        width, height = self._image.size
        if self._image.getpixel((width - 1, height - 1)) not in JPEG_FILL_COLORS:
            return False
        self._file.seek(0)
        unterminated = self._file.read().removesuffix(END_OF_IMAGE)
        extended = unterminated + bytes(TRUNCATION_TEST_BYTES) + END_OF_IMAGE
        extended_image = Image.open(io.BytesIO(extended))
        extended_image.draft(None, draft_size)
        return extended_image.tobytes() != self._image.tobytes()


class CachedPhoto(Photo):
    """A photo that keeps its pixels at `scale` or larger, and decodes again for more detail."""

    def __init__(self, encoded_photo: bytes, scale: float) -> None:
        super().__init__(io.BytesIO(encoded_photo))
        self._encoded_photo = encoded_photo
        with self._reserve_memory(scale):
            self._pixels = self._decode_upright_pixels(scale, None)
        self._cached_scale = max(scale, self._pixels.shape[1] / self.size[0])

    def has_scale(self, scale: float) -> bool:
        return min(scale, 1) <= self._cached_scale

    def extract_images(
        self,
        scale: float,
        region: Region | None,
        cut_images: Callable[[PixelArray], list[PixelArray]],
    ) -> list[PixelArray]:
        if not self.has_scale(scale):
            return open_photo(self._encoded_photo).extract_images(scale, region, cut_images)
        images = cut_images(self._pixels)
        return [apply_srgb_transform(image, self._srgb_transform) for image in images]


def open_photo(encoded_photo: bytes) -> Photo:
    return Photo(io.BytesIO(encoded_photo))


def compute_bounding_region(regions: Iterable[Region]) -> Region:
    lefts, tops, rights, bottoms = zip(*regions, strict=True)
    return min(lefts), min(tops), max(rights), max(bottoms)


@cache
def _register_heif_decoder() -> None:
    pi_heif.register_heif_opener(thumbnails=False)


def _open_image(file: BinaryIO) -> Image.Image:
    return JpegXlImage(file) if is_jpeg_xl(file) else Image.open(file, formats=SUPPORTED_FORMATS)


def _check_pixel_count(size: Size) -> None:
    width, height = size
    if width * height > MAX_PIXELS:
        detail = f"{width} x {height} is over {MAX_PIXELS // 10**6} megapixels"
        raise InvalidPhotoError(DropReason.TOO_LARGE, detail)


@contextmanager
def _translate_decoder_errors() -> Iterator[None]:
    try:
        yield
    except (InvalidPhotoError, MemoryError):
        raise
    except UnidentifiedImageError as error:
        detail = "not in a supported image format"
        raise InvalidPhotoError(DropReason.NOT_A_PHOTO, detail) from error
    except Exception as error:  # decoders raise almost any type on a damaged file
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise  # an I/O error, which a retry may not repeat
        raise InvalidPhotoError(DropReason.UNREADABLE, str(error).strip()) from error
