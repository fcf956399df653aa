"""JPEG files: partial decoding, metadata removal, and the codec of stored crops."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import cv2
import numpy as np
import simplejpeg

from face_assets.models.constants import CROP_SIZE
from face_assets.utils.arrays import PixelArray

START_OF_IMAGE = b"\xff\xd8"
END_OF_IMAGE = b"\xff\xd9"
METADATA_MARKERS = (b"\xe1", b"\xed", b"\xfe")  # APP1 (EXIF, XMP), APP13 (IPTC) and COM
BASELINE_FRAME_MARKER = b"\xc0"  # SOF0: the header of a JPEG that is stored from top to bottom
SEGMENT_PATTERN = re.compile(rb"\xff+([^\xda\xff])(..)", re.DOTALL)  # marker and length, before SOS
MCU_HEIGHT = 16  # rows that are coded together, with chroma subsampling
MAX_PARTIAL_FRACTION = 0.9  # of the height. If more is requested, the whole image is decoded
STORAGE_QUALITY = 95  # of stored crops


class _Segment(NamedTuple):
    """A header segment's marker and byte offsets."""

    marker: bytes
    start: int
    body_start: int
    end: int


def encode_jpeg(pixels: PixelArray, quality: int = STORAGE_QUALITY) -> bytes:
    bgr_pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    _, buffer = cv2.imencode(".jpg", bgr_pixels, [cv2.IMWRITE_JPEG_QUALITY, quality])
    return buffer.tobytes()


def decode_jpeg(encoded: bytes) -> PixelArray:
    """Decode a stored crop. Files from a user go through `Photo`, which validates them."""
    return np.asarray(cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_COLOR_RGB))


def decode_jpegs(encoded_crops: Iterable[bytes]) -> PixelArray:
    """Return stored crops as one array of shape (crop_count, 112, 112, 3)."""
    encoded_crops = list(encoded_crops)
    crops = np.empty((len(encoded_crops), CROP_SIZE, CROP_SIZE, 3), np.uint8)
    for crop, encoded in zip(crops, encoded_crops, strict=True):
        if encoded.startswith(START_OF_IMAGE):  # OpenCV gives the same pixels, a third more slowly
            simplejpeg.decode_jpeg(encoded, buffer=crop, strict=False)
        else:
            crop[:] = decode_jpeg(encoded)
    return crops


def decode_top_rows(encoded: bytes, size: tuple[int, int], height_fraction: float) -> PixelArray:
    """Decode at `size`, which libjpeg must support. Rows below `height_fraction` may be black.

    Unlike Pillow, this releases the GIL.

    Raises:
        ValueError: The whole image was decoded, and libjpeg reported an error or a warning.
    """
    width, height = size
    segments = _iterate_segments(encoded) if height_fraction < MAX_PARTIAL_FRACTION else ()
    for frame in (segment for segment in segments if segment.marker == BASELINE_FRAME_MARKER):
        height_field = slice(frame.body_start + 1, frame.body_start + 3)
        stored_height = int.from_bytes(encoded[height_field])
        requested_height = int(stored_height * max(height_fraction, 0))
        decoded_height = (requested_height // MCU_HEIGHT + 2) * MCU_HEIGHT
        if decoded_height < stored_height:
            shortened = bytearray(encoded)
            shortened[height_field] = decoded_height.to_bytes(2)  # libjpeg stops at this row
            pixels = np.zeros((height, width, 3), np.uint8)
            min_height = decoded_height * height // stored_height
            simplejpeg.decode_jpeg(
                shortened, min_width=width, min_height=min_height, buffer=pixels, strict=False
            )
            return pixels
    return simplejpeg.decode_jpeg(encoded, min_width=width, min_height=height)


def strip_metadata(encoded: bytes) -> bytes:
    """Remove a JPEG's EXIF, XMP, IPTC and comments, without compressing it again."""
    header_end = len(START_OF_IMAGE)
    kept_parts = [encoded[:header_end]]
    for segment in _iterate_segments(encoded):
        if segment.marker not in METADATA_MARKERS:
            kept_parts.append(encoded[segment.start : segment.end])
        header_end = segment.end
    return b"".join([*kept_parts, encoded[header_end:]])


def _iterate_segments(encoded: bytes) -> Iterator[_Segment]:
    """Yield the segments before the first scan, or none if `encoded` is not a JPEG."""
    if not encoded.startswith(START_OF_IMAGE):
        return
    start = len(START_OF_IMAGE)
    while match := SEGMENT_PATTERN.match(encoded, start):
        marker, length = match.groups()
        end = match.end(1) + int.from_bytes(length)
        yield _Segment(marker, start, match.end(), end)
        start = end
