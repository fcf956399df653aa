"""JPEG XL, through libjxl in imagecodecs, as a Pillow image that is decoded on demand."""

from typing import Any, BinaryIO

import numpy as np
from PIL import Image, ImageFile

from face_assets.utils.extras import import_extra

SIGNATURES = (b"\xff\x0a", b"\0\0\0\x0cJXL \r\n\x87\n")  # a bare codestream, and a container
SIGNATURE_BYTES = 12


def is_jpeg_xl(file: BinaryIO) -> bool:
    file.seek(0)
    return file.read(SIGNATURE_BYTES).startswith(SIGNATURES)


class JpegXlImage(ImageFile.ImageFile):
    """The first frame, upright: libjxl applies the orientation."""

    format = "JXL"

    def _open(self) -> None:
        assert self.fp
        self.fp.seek(0)
        self._encoded = self.fp.read()
        self._codecs = import_extra("imagecodecs", "jxl")
        self._options: dict[str, Any] = {"planar": False, "hasalpha": True}
        header = self._codecs.jpegxl_info(self._encoded, **self._options)
        if header["xyb"]:  # lossy, so libjxl can convert the colors before they are rounded
            self._options |= {"primaries": "srgb", "transfer": "srgb", "whitepoint": "d65"}
        else:
            self.info["icc_profile"] = header["iccprofile"]
        height, width = header["shape"][-3:-1]
        self._size = width, height
        self._mode = (
            "LA" if header["colorspace"] == self._codecs.JPEGXL.COLOR_SPACE.GRAY else "RGBA"
        )
        self._max_value = 2 ** header["bitspersample"] - 1 if header["dtype"].kind == "u" else 1

    def load(self) -> Any:
        if self._encoded:
            pixels = self._codecs.jpegxl_decode(self._encoded, 0, **self._options)
            pixels = pixels[..., : len(self.mode)]  # further channels hold depth or spot colors
            if self._max_value != 255:
                pixels = (pixels * np.float32(255 / self._max_value)).round().clip(0, 255)
            self.im = Image.fromarray(pixels.astype(np.uint8, copy=False)).copy().im
            self._encoded = b""
        return Image.Image.load(self)
