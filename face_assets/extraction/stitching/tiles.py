"""Choosing the regions and scales at which the detector sees a photo, and cutting them out."""

import math
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from face_assets.extraction.decoding.photos import Photo, Region, Size, compute_bounding_region
from face_assets.extraction.stitching.cells import CELL_SIZES, select_cell_size
from face_assets.utils.arrays import FloatArray, PixelArray

# In canvas pixels.
TILE_MARGIN = 8  # the least background around a tile
THUMBNAIL_SIDE = 128 - 2 * TILE_MARGIN  # a hundred to a canvas
OVERVIEW_SIDE = 640 - 2 * TILE_MARGIN
FINEST_LEVEL_SIDE = 1280 - 2 * TILE_MARGIN  # unless the limits on its scale decide
MIN_LEVEL_SIDE = 1.5 * THUMBNAIL_SIDE  # the thumbnail replaces a smaller pyramid level
WINDOW_OVERLAP = 112  # a larger face has 28 px at the next coarser level

MAX_THUMBNAIL_ONLY_SIDE = 288  # photo px. Up to this, a 32 px face has 12 px in the thumbnail

# The finest pyramid level's scale.
MIN_FINEST_SCALE = 0.4  # a 32 px face never gets less than 12 px
MAX_FINEST_SCALE = 0.61  # a larger scale finds few more faces
LEVEL_SCALE_RATIO = 4
MIN_FITTING_FACTOR = 0.85  # a level may shrink by this, to fit fewer or smaller cells

MAX_BILINEAR_REDUCTION = 1.5  # a larger reduction needs area averaging, against aliasing


class Tile(NamedTuple):
    """A region of a photo, and how it is drawn on a canvas."""

    photo_index: int
    photo_size: Size
    region: Region
    scale: float  # canvas pixels per photo pixel
    quarter_turns: int = 0  # counterclockwise
    margin: int = TILE_MARGIN

    @property
    def unrotated_size(self) -> Size:
        left, top, right, bottom = self.region
        return round((right - left) * self.scale) or 1, round((bottom - top) * self.scale) or 1

    @property
    def size(self) -> Size:
        """On the canvas."""
        width, height = self.unrotated_size
        return (height, width) if self.quarter_turns % 2 else (width, height)

    @property
    def cell_size(self) -> Size:
        width, height = self.size
        return select_cell_size(width + 2 * self.margin, height + 2 * self.margin)


class _Level(NamedTuple):
    """A photo at one scale, as overlapping windows that each fit a cell."""

    scale: float
    regions: tuple[Region, ...]


def plan_pyramid_tiles(photo_index: int, photo_size: Size, quarter_turns: int = 0) -> list[Tile]:
    """Return a thumbnail for faces that fill the frame and, for a larger photo, finer levels."""
    tiles = [plan_full_tile(photo_index, photo_size, THUMBNAIL_SIDE, quarter_turns)]
    for scale, regions in _plan_pyramid_levels(photo_size):
        tiles += [Tile(photo_index, photo_size, region, scale, quarter_turns) for region in regions]
    return tiles


def plan_coarse_tiles(photo_index: int, photo_size: Size, quarter_turns: int = 0) -> list[Tile]:
    """Return a few small tiles, which show all but the small faces of a large photo."""
    if max(photo_size) * MAX_FINEST_SCALE <= OVERVIEW_SIDE:
        return plan_pyramid_tiles(photo_index, photo_size, quarter_turns)
    overview_scale = OVERVIEW_SIDE / max(photo_size)
    scale, regions = _plan_level(photo_size, overview_scale, MIN_FITTING_FACTOR * overview_scale)
    thumbnail = plan_full_tile(photo_index, photo_size, THUMBNAIL_SIDE, quarter_turns)
    return [thumbnail, *(Tile(photo_index, photo_size, r, scale, quarter_turns) for r in regions)]


def plan_full_tile(
    photo_index: int, photo_size: Size, side: int, quarter_turns: int = 0, margin: int = TILE_MARGIN
) -> Tile:
    """Return a tile of the whole photo, whose longer side has `side` pixels."""
    scale = side / max(photo_size)
    return Tile(photo_index, photo_size, (0, 0, *photo_size), scale, quarter_turns, margin)


def plan_close_up_tile(
    photo_index: int, photo_size: Size, box: FloatArray, quarter_turns: int
) -> Tile:
    """Return a thumbnail of the square that is centered on `box` and has twice its longer side."""
    center = (box[:2] + box[2:]) / 2
    half_side = (box[2:] - box[:2]).max()
    left, top = (center - half_side).clip(0, np.subtract(photo_size, 1)).tolist()
    right, bottom = (center + half_side).clip(1, photo_size).tolist()
    scale = THUMBNAIL_SIDE / (2 * float(half_side))
    return Tile(photo_index, photo_size, (left, top, right, bottom), scale, quarter_turns)


def get_decoding_scale(photo_size: Size) -> float:
    """Return the scale that the pyramid needs. A small photo's crops need all of its pixels."""
    levels = _plan_pyramid_levels(photo_size)
    return levels[0].scale if levels else 1.0


def cut_tiles(photo: Photo, tiles: list[Tile]) -> list[PixelArray]:
    """Decode `photo` once, at the scale and in the region that `tiles` need, and cut them out."""
    return photo.extract_images(
        scale=max(tile.scale for tile in tiles),
        region=compute_bounding_region(tile.region for tile in tiles),
        cut_images=lambda photo_pixels: [cut_tile(photo_pixels, tile) for tile in tiles],
    )


def cut_tile(photo_pixels: PixelArray, tile: Tile) -> PixelArray:
    """Return the tile's pixels. `photo_pixels` may be smaller than `tile.photo_size`."""
    left, top, right, bottom = tile.region
    photo_width, photo_height = tile.photo_size
    rows = _scale_to_slice(top, bottom, photo_pixels.shape[0] / photo_height)
    columns = _scale_to_slice(left, right, photo_pixels.shape[1] / photo_width)
    pixels = photo_pixels[rows, columns]

    width, height = tile.unrotated_size
    while pixels.shape[1] >= 2 * width and pixels.shape[0] >= 2 * height:
        # Halving is several times faster than area averaging by an arbitrary factor.
        pixels = cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    needs_averaging = pixels.shape[1] > MAX_BILINEAR_REDUCTION * width
    interpolation = cv2.INTER_AREA if needs_averaging else cv2.INTER_LINEAR
    pixels = cv2.resize(pixels, (width, height), interpolation=interpolation)
    return np.rot90(pixels, tile.quarter_turns) if tile.quarter_turns else pixels


@lru_cache(4096)
def _plan_pyramid_levels(photo_size: Size) -> tuple[_Level, ...]:
    """Return the levels that are finer than the thumbnail, finest first."""
    longer_side = max(photo_size)
    if longer_side <= MAX_THUMBNAIL_ONLY_SIDE:
        return ()
    scale = min(max(FINEST_LEVEL_SIDE / longer_side, MIN_FINEST_SCALE), MAX_FINEST_SCALE)
    min_scale = max(MIN_FITTING_FACTOR * scale, MIN_FINEST_SCALE)
    levels = []
    while longer_side * scale > MIN_LEVEL_SIDE:
        levels.append(_plan_level(photo_size, scale, min_scale))
        scale = levels[-1].scale / LEVEL_SCALE_RATIO
        min_scale = MIN_FITTING_FACTOR * scale
    return tuple(levels)


def _plan_level(photo_size: Size, max_scale: float, min_scale: float) -> _Level:
    """Return the windows with the fewest cell pixels at `min_scale`, enlarged to fill them."""
    width, height = photo_size

    def count_pixels(cell_size: Size) -> float:
        column_count = _count_windows(width * min_scale, cell_size[0])
        row_count = _count_windows(height * min_scale, cell_size[1])
        return column_count * row_count * math.prod(cell_size)

    cell_width, cell_height = min(CELL_SIZES[1:], key=count_pixels)
    column_count = _count_windows(width * min_scale, cell_width)
    row_count = _count_windows(height * min_scale, cell_height)
    scale = min(
        max_scale,
        _measure_windows(column_count, cell_width) / width,
        _measure_windows(row_count, cell_height) / height,
    )
    columns = _spread_windows(width, column_count, (cell_width - 2 * TILE_MARGIN) / scale)
    rows = _spread_windows(height, row_count, (cell_height - 2 * TILE_MARGIN) / scale)
    regions = ((left, top, right, bottom) for top, bottom in rows for left, right in columns)
    return _Level(scale, tuple(regions))


def _count_windows(canvas_length: float, cell_side: int) -> int:
    stride = cell_side - 2 * TILE_MARGIN - WINDOW_OVERLAP
    return max(1, math.ceil((canvas_length - WINDOW_OVERLAP) / stride))


def _measure_windows(window_count: int, cell_side: int) -> int:
    """Return the greatest length in canvas pixels that so many windows cover."""
    return window_count * (cell_side - 2 * TILE_MARGIN - WINDOW_OVERLAP) + WINDOW_OVERLAP


def _spread_windows(length: int, count: int, window_length: float) -> list[tuple[float, float]]:
    """Return `count` evenly spaced intervals that cover `length`."""
    starts = np.linspace(0, max(length - window_length, 0), count).tolist()
    ends = [start + window_length for start in starts[:-1]]
    return list(zip(starts, [*ends, length], strict=True))


def _scale_to_slice(start: float, end: float, scale: float) -> slice:
    """Return a slice of at least one pixel."""
    stop = max(1, round(end * scale))
    return slice(min(round(start * scale), stop - 1), stop)
