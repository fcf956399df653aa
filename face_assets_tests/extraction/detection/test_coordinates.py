import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from face_assets.extraction.detection.coordinates import map_to_photos
from face_assets.extraction.detection.detector import Detections, Detector
from face_assets.extraction.stitching.canvases import stitch_tiles
from face_assets.extraction.stitching.tiles import THUMBNAIL_SIDE, cut_tile, plan_full_tile
from face_assets_tests.support.photos import load_face


@given(quarter_turns=st.integers(0, 3), column=st.integers(20, 380), row=st.integers(20, 180))
def test_point_maps_to_its_photo_under_any_rotation(quarter_turns, column, row):
    pixels = np.zeros((200, 400, 3), np.uint8)
    pixels[row - 4 : row + 4, column - 4 : column + 4] = 255
    tiles = [plan_full_tile(0, (400, 200), 112), plan_full_tile(1, (400, 200), 200, quarter_turns)]
    _, canvas = stitch_tiles(tiles)
    [cell] = canvas.render_cells(lambda tile: cut_tile(pixels, tile))
    cell_point = np.argwhere(cell[..., 0] > 200).mean(0)[::-1] + 0.5
    detections = Detections(np.zeros(1, int), np.ones(1), np.tile(cell_point, (1, 7, 1)))

    faces = map_to_photos(detections, canvas)

    assert faces.photo_indices.tolist() == [1]
    assert np.allclose(faces.landmarks, (column, row), atol=1.5)


def test_detection_in_the_margin_is_discarded():
    tiles = [plan_full_tile(index, (100, 100), 64, margin=32) for index in range(2)]
    [canvas] = stitch_tiles(tiles)
    margin_points = np.array([[0, 0], [30, 30], [8, 10], [22, 10], [15, 16], [10, 24], [20, 24.0]])
    detections = Detections(np.arange(2), np.ones(2), np.stack([margin_points, margin_points + 40]))
    assert map_to_photos(detections, canvas).photo_indices.tolist() == [1]


def test_landmarks_do_not_depend_on_other_tiles(bundle):
    detector = Detector(bundle.detector)

    def detect_people(people):
        tiles = [plan_full_tile(index, load_face(index).size, THUMBNAIL_SIDE) for index in people]
        [canvas] = stitch_tiles(tiles)
        cells = canvas.render_cells(
            lambda tile: cut_tile(np.asarray(load_face(tile.photo_index)), tile)
        )
        return map_to_photos(detector.detect_faces(cells), canvas).group_by_photo()

    faces_by_person = detect_people(range(1, 41))
    assert len(faces_by_person) == 40
    for person in (1, 17, 40):
        expected = detect_people([person])[person].landmarks
        assert np.allclose(faces_by_person[person].landmarks, expected, rtol=0, atol=1e-3)
