"""The cell sizes into which a canvas is divided. A canvas is one batch of the detector."""

from functools import cache

from face_assets.extraction.decoding.photos import Size
from face_assets.models.constants import CANVAS_PIXEL_COUNT

# By ascending area, in multiples of the detectors' stride. Each is a shape that a device compiles.
CELL_SIZES: tuple[Size, ...] = (
    (128, 128),
    (256, 256),
    (384, 384),
    (640, 448),
    (448, 640),
    (640, 640),
    (896, 704),
    (704, 896),
)


@cache
def select_cell_size(width: int, height: int) -> Size:
    """Return the smallest cell that holds a tile of this size, margins included."""
    return next(size for size in CELL_SIZES if size[0] >= width and size[1] >= height)


def count_cells_per_canvas(cell_size: Size) -> int:
    width, height = cell_size
    return CANVAS_PIXEL_COUNT // (width * height)
