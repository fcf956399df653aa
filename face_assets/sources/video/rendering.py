"""Turning a decoded frame into the picture that a player shows."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from face_assets.utils.arrays import PixelArray

if TYPE_CHECKING:
    from av import VideoFrame, VideoStream

JPEG_QUALITY = 95
MAX_PIXEL_ASPECT_RATIO = 4  # a larger one is a damaged header


class Geometry(NamedTuple):
    """How stored pixels are shown: the axes may swap, then a step of -1 flips one."""

    width: int  # as shown
    height: int
    is_transposed: bool
    row_step: int
    column_step: int


def read_geometry(frame: "VideoFrame", stream: "VideoStream") -> Geometry:
    """Apply the pixel aspect ratio, and the display matrix to the nearest quarter turn."""
    aspect_ratio = float(stream.sample_aspect_ratio or 1)
    if not 1 / MAX_PIXEL_ASPECT_RATIO <= aspect_ratio <= MAX_PIXEL_ASPECT_RATIO:
        aspect_ratio = 1
    width = round(frame.width * max(aspect_ratio, 1))
    height = round(frame.height / min(aspect_ratio, 1))
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return Geometry(width, height, False, 1, 1)
    # It maps a point (x, y) to (a x + c y, b x + d y).
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32, 5).tolist()
    if abs(b) > abs(a):
        return Geometry(height, width, True, -1 if b < 0 else 1, -1 if c < 0 else 1)
    return Geometry(width, height, False, -1 if d < 0 else 1, -1 if a < 0 else 1)


def render_frame(frame: "VideoFrame", geometry: Geometry) -> bytes:
    """Return the frame as an upright JPEG with square pixels and standard dynamic range."""
    import cv2
    import simplejpeg
    from av.video.reformatter import ColorPrimaries, ColorTrc

    is_hdr = frame.color_trc in (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)
    pixels: PixelArray = frame.to_ndarray(
        format="rgb24",
        dst_color_trc=ColorTrc.BT709 if is_hdr else None,
        dst_color_primaries=ColorPrimaries.BT709 if is_hdr else None,
        threads=1,
    )
    if frame.interlaced_frame:
        pixels = pixels[::2]  # the two fields show different moments
    if geometry.is_transposed:
        pixels = cv2.transpose(pixels)
    pixels = np.ascontiguousarray(pixels[:: geometry.row_step, :: geometry.column_step])
    if pixels.shape[:2] != (geometry.height, geometry.width):
        pixels = cv2.resize(pixels, (geometry.width, geometry.height))
    return simplejpeg.encode_jpeg(pixels, JPEG_QUALITY, colorsubsampling="420")
