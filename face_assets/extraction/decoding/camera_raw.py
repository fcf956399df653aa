"""Camera RAW files, through LibRaw. Most are TIFF files whose first image is a thumbnail."""

from typing import BinaryIO

from PIL import ExifTags, Image, TiffImagePlugin

from face_assets.utils.arrays import PixelArray

# The byte offsets and signatures of CR2, CR3, RAF, ORF (three variants) and RW2.
RAW_SIGNATURES = (
    (8, b"CR\x02"),
    (4, b"ftypcrx "),
    (0, b"FUJIFILMCCD-RAW"),
    (0, b"IIRO"),
    (0, b"IIRS"),
    (0, b"MMOR"),
    (0, b"IIU\x00"),
)
# Only for pairing a RAW file with the camera's JPEG: decoding goes by content.
RAW_SUFFIXES = (
    *("3fr", "arw", "cr2", "cr3", "dcr", "dng", "erf", "iiq", "kdc", "mef", "mos", "nef", "nrw"),
    *("orf", "pef", "raf", "raw", "rw2", "rwl", "sr2", "srf", "srw"),
)
RAW_HEADER_BYTES = 16  # covers every signature
TIFF_SIGNATURES = (b"II*\x00", b"MM\x00*")
TIFF_HEADER_BYTES = 8
SENSOR_PHOTOMETRICS = (32803, 34892)  # a color filter array, and linear raw
REDUCED_RESOLUTION_BIT = 1  # of TIFF's NewSubfileType
QUARTER_TURN_BIT = 4  # of LibRaw's flip


def is_camera_raw(file: BinaryIO) -> bool:
    file.seek(0)
    header = file.read(RAW_HEADER_BYTES)
    if any(header.startswith(signature, offset) for offset, signature in RAW_SIGNATURES):
        return True
    if not header.startswith(TIFF_SIGNATURES):
        return False
    tags = TiffImagePlugin.ImageFileDirectory_v2(header[:TIFF_HEADER_BYTES])
    file.seek(tags.next)
    tags.load(file)
    is_thumbnail = tags.get(ExifTags.Base.NewSubfileType, 0) & REDUCED_RESOLUTION_BIT
    return bool(
        ExifTags.Base.DNGVersion in tags
        or tags.get(ExifTags.Base.PhotometricInterpretation) in SENSOR_PHOTOMETRICS
        or (is_thumbnail and ExifTags.Base.SubIFDs in tags)
    )


def skip_tiff_thumbnails(image: Image.Image) -> None:
    """Seek to a TIFF's first full-resolution image, or raise EOFError if it has none."""
    while image.getexif().get(ExifTags.Base.NewSubfileType, 0) & REDUCED_RESOLUTION_BIT:
        image.seek(image.tell() + 1)


class CameraRaw:
    """An opened RAW file. `size` is the width and height of its upright image."""

    def __init__(self, file: BinaryIO) -> None:
        import rawpy  # few collections need it

        file.seek(0)
        self._raw = rawpy.RawPy()
        try:
            self._raw.open_buffer(file)
        except rawpy.LibRawError as error:
            raise ValueError("a camera RAW file that is damaged, or of an unknown kind") from error
        sizes = self._raw.sizes
        is_transposed = sizes.flip & QUARTER_TURN_BIT
        self.size = (sizes.height, sizes.width) if is_transposed else (sizes.width, sizes.height)

    def decode_pixels(self, scale: float) -> PixelArray:
        """Return the upright sRGB image, at half of its size if `scale` allows."""
        return self._raw.postprocess(use_camera_wb=True, half_size=scale <= 0.5)
