"""Step 1: packing tiles onto canvases, each of which is a grid of equal cells."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from face_assets.extraction.decoding.photos import Size
from face_assets.extraction.stitching.cells import count_cells_per_canvas
from face_assets.extraction.stitching.tiles import Tile
from face_assets.utils.arrays import PixelArray

BACKGROUND_LEVEL = 128


class Canvas(NamedTuple):
    """A layout. Its pixels are rendered on demand, and never stored."""

    cell_size: Size
    tiles: list[Tile]  # one a cell

    def render_cells(self, cut_tile: Callable[[Tile], PixelArray]) -> PixelArray:
        """Return each tile centered in its cell, shape (tile_count, height, width, 3)."""
        cell_width, cell_height = self.cell_size
        cells = np.full((len(self.tiles), cell_height, cell_width, 3), BACKGROUND_LEVEL, np.uint8)
        for cell, tile in zip(cells, self.tiles, strict=True):
            pixels = cut_tile(tile)
            height, width = pixels.shape[:2]
            left = (cell_width - width) // 2
            top = (cell_height - height) // 2
            cell[top : top + height, left : left + width] = pixels
        return cells


def stitch_tiles(tiles: Iterable[Tile]) -> Iterator[Canvas]:
    """Yield each canvas once it is full, and then the last canvas of each cell size."""
    open_canvases: dict[Size, list[Tile]] = defaultdict(list)
    for tile in tiles:
        cell_size = tile.cell_size
        open_canvases[cell_size].append(tile)
        if len(open_canvases[cell_size]) == count_cells_per_canvas(cell_size):
            yield Canvas(cell_size, open_canvases.pop(cell_size))
    yield from (Canvas(*item) for item in open_canvases.items())
