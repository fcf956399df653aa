"""Reading and applying a photo's EXIF orientation."""

import io
from typing import BinaryIO, NamedTuple

from PIL import ExifTags, Image

from face_assets.utils.arrays import PixelArray

PNG_SIGNATURE_BYTES = 8
PNG_CHUNK_HEADER_BYTES = 8  # the length, then the type
PNG_CHECKSUM_BYTES = 4


class Orientation(NamedTuple):
    """How stored pixels become upright: a step of -1 flips an axis, then the axes may swap."""

    row_step: int = 1
    column_step: int = 1
    is_transposed: bool = False

    def orient_pixels(self, stored_pixels: PixelArray) -> PixelArray:
        flipped = stored_pixels[:: self.row_step, :: self.column_step]
        return flipped.swapaxes(0, 1) if self.is_transposed else flipped


UPRIGHT = Orientation()
ORIENTATIONS_BY_TAG: dict[object, Orientation] = {
    2: Orientation(column_step=-1),
    3: Orientation(row_step=-1, column_step=-1),
    4: Orientation(row_step=-1),
    5: Orientation(is_transposed=True),
    6: Orientation(row_step=-1, is_transposed=True),
    7: Orientation(row_step=-1, column_step=-1, is_transposed=True),
    8: Orientation(column_step=-1, is_transposed=True),
}


def read_orientation(image: Image.Image, file: BinaryIO) -> Orientation:
    """Return the orientation that remains to be applied, without decoding any pixels."""
    if image.format == "TIFF":
        return UPRIGHT  # Pillow's TIFF reader applies the tag itself
    if image.format == "PNG" and "exif" not in image.info and (exif := _read_png_exif(file)):
        image.info["exif"] = exif
    # The PNG plugin's own getexif decodes the image, outside the memory budget.
    tag = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    return ORIENTATIONS_BY_TAG.get(tag, UPRIGHT)


def _read_png_exif(file: BinaryIO) -> bytes | None:
    """Return the eXIf chunk, which may follow the pixel data."""
    file.seek(PNG_SIGNATURE_BYTES)
    while len(header := file.read(PNG_CHUNK_HEADER_BYTES)) == PNG_CHUNK_HEADER_BYTES:
        chunk_length = int.from_bytes(header[:4])
        chunk_type = header[4:]
        if chunk_type == b"eXIf":
            return file.read(chunk_length)
        if chunk_type == b"IEND":
            break
        file.seek(chunk_length + PNG_CHECKSUM_BYTES, io.SEEK_CUR)
    return None
