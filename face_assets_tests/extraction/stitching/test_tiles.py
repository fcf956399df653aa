import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from face_assets.extraction.detection.boxes import compute_intersections
from face_assets.extraction.stitching.tiles import plan_pyramid_tiles

MIN_FACE_SIDE = 32
MAX_DETECTABLE_SIDE = 640


@given(
    photo_size=st.tuples(st.integers(MIN_FACE_SIDE, 20_000), st.integers(MIN_FACE_SIDE, 9000)),
    x_fraction=st.floats(0, 1),
    y_fraction=st.floats(0, 1),
    side_fraction=st.floats(0, 1),
)
def test_some_tile_contains_any_face_at_a_detectable_size(
    photo_size, x_fraction, y_fraction, side_fraction
):
    side = MIN_FACE_SIDE + side_fraction**3 * (min(photo_size) - MIN_FACE_SIDE)
    left = x_fraction * (photo_size[0] - side)
    top = y_fraction * (photo_size[1] - side)
    face_box = np.array([[left, top, left + side, top + side]])
    tiles = plan_pyramid_tiles(0, photo_size)
    regions = [tile.region for tile in tiles if 11.9 <= side * tile.scale <= MAX_DETECTABLE_SIDE]
    assert compute_intersections(face_box, np.array(regions)).max() > 0.999 * side**2
