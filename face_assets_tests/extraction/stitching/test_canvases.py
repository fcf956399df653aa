import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from face_assets.extraction.stitching.canvases import BACKGROUND_LEVEL, stitch_tiles
from face_assets.extraction.stitching.cells import CELL_SIZES
from face_assets.extraction.stitching.layout import (
    MAX_CHUNK_BYTES,
    PhotoHeader,
    build_tile_table,
    parse_tile_table,
    plan_chunks,
)
from face_assets.extraction.stitching.tiles import plan_coarse_tiles, plan_pyramid_tiles
from face_assets.models.constants import CANVAS_PIXEL_COUNT

SIDES = st.integers(1, 3000) | st.integers(1, 15_000)
PHOTO_SIZES = st.lists(st.tuples(SIDES, SIDES), min_size=1, max_size=5)


def create_black_pixels(tile):
    width, height = tile.size
    return np.zeros((height, width, 3), np.uint8)


@given(PHOTO_SIZES, st.sampled_from([plan_pyramid_tiles, plan_coarse_tiles]), st.integers(0, 3))
def test_every_tile_is_placed_once_within_its_margin(photo_sizes, plan_tiles, quarter_turns):
    tiles = [
        tile
        for index, size in enumerate(photo_sizes)
        for tile in plan_tiles(index, size, quarter_turns)
    ]
    canvases = list(stitch_tiles(tiles))
    assert sorted(tile for canvas in canvases for tile in canvas.tiles) == sorted(tiles)
    for canvas in canvases[-3:]:
        cells = canvas.render_cells(create_black_pixels)
        assert canvas.cell_size in CELL_SIZES
        assert cells[..., 0].size <= CANVAS_PIXEL_COUNT
        for border in (cells[:, :8], cells[:, -8:], cells[:, :, :8], cells[:, :, -8:]):
            assert (border == BACKGROUND_LEVEL).all()


def test_a_canvas_holds_100_thumbnails():
    tiles = (plan_pyramid_tiles(index, (250, 250))[0] for index in range(200))
    assert [len(canvas.tiles) for canvas in stitch_tiles(tiles)] == [100, 100]


@given(PHOTO_SIZES, st.booleans())
def test_layout_keeps_each_photo_in_one_bounded_chunk(photo_sizes, is_jpeg):
    photos = [PhotoHeader(index, size, 10**6, is_jpeg) for index, size in enumerate(photo_sizes)]
    table = build_tile_table(plan_chunks(photos))
    expected = [tile for photo in photos for tile in plan_pyramid_tiles(*photo[:2])]
    assert sorted(parse_tile_table(table)) == sorted(expected)
    assert len(table.unique(["photo", "chunk"])) == len(photos)
    for chunk in table.unique("photo").partition_by("chunk"):
        chunk_bytes = sum(photos[index].memory_bytes for index in chunk["photo"])
        assert chunk_bytes <= MAX_CHUNK_BYTES or len(chunk) == 1
