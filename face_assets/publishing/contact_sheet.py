"""A contact sheet: a grid of crops that previews a stage's output."""

from collections.abc import Sequence

import cv2
import numpy as np

from face_assets.extraction.decoding.jpeg import decode_jpeg, encode_jpeg

COLUMN_COUNT = 10
ROW_COUNT = 6  # how many rows a caller should select
THUMBNAIL_PIXELS = 54
CELL_PIXELS = 56
CAPTION_WIDTH_PIXELS = 120
CAPTION_OFFSET_PIXELS = (4, 32)  # of the baseline's left end, from the row's top left corner
FONT_SCALE = 0.42
JPEG_QUALITY = 75


def draw_contact_sheet(rows: Sequence[tuple[str, Sequence[bytes]]]) -> bytes:
    """Return a JPEG that shows each row's caption and its first `COLUMN_COUNT` encoded crops."""
    height = len(rows) * CELL_PIXELS
    width = CAPTION_WIDTH_PIXELS + COLUMN_COUNT * CELL_PIXELS
    sheet = np.full((height, width, 3), 255, np.uint8)
    for row_index, (caption, crops) in enumerate(rows):
        top = row_index * CELL_PIXELS
        origin = (CAPTION_OFFSET_PIXELS[0], top + CAPTION_OFFSET_PIXELS[1])
        cv2.putText(sheet, caption, origin, cv2.FONT_HERSHEY_SIMPLEX, FONT_SCALE, (0, 0, 0))
        for column_index, crop in enumerate(crops[:COLUMN_COUNT]):
            left = CAPTION_WIDTH_PIXELS + column_index * CELL_PIXELS
            size = (THUMBNAIL_PIXELS, THUMBNAIL_PIXELS)
            thumbnail = cv2.resize(decode_jpeg(crop), size, interpolation=cv2.INTER_AREA)
            sheet[top : top + THUMBNAIL_PIXELS, left : left + THUMBNAIL_PIXELS] = thumbnail
    return encode_jpeg(sheet, JPEG_QUALITY)
