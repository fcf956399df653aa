"""Detecting again, in finer, closer and rotated tiles, where the pyramid leaves doubt."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np
from more_itertools import flatten

from face_assets.extraction.decoding.photos import Size
from face_assets.extraction.detection.boxes import compute_areas, compute_intersections
from face_assets.extraction.detection.detector import NMS_IOU_THRESHOLD
from face_assets.extraction.detection.faces import NO_FACES, Faces, concatenate_faces
from face_assets.extraction.pose import compute_roll
from face_assets.extraction.stitching.tiles import (
    MAX_THUMBNAIL_ONLY_SIDE,
    Tile,
    plan_close_up_tile,
    plan_coarse_tiles,
    plan_full_tile,
    plan_pyramid_tiles,
)
from face_assets.utils.arrays import BoolArray

# Landmarks are reliable between these sides of a face, in canvas pixels.
MIN_RELIABLE_SIDE = 28
MAX_RELIABLE_SIDE = 400
MIN_CLOSE_UP_SIDE = 27  # photo pixels. A close-up of a smaller face shows no more detail

# Detector scores. A rotated face is often detected all the same, with a lower score.
CREDIBLE_SCORE = 0.62  # a face that scores less cannot show that its photo is rotated
ROTATION_SUSPECT_SCORE = 0.75  # nine in ten rotated faces score less, and one in ten upright ones
ROTATION_OVERRIDE_SCORE = 0.76  # a rotated tile needs this to overrule a credible upright face
CERTAIN_SCORE = 0.8  # an upright face with this score is never retried rotated
UPRIGHT_SCORE_BONUS = 0.04
TILTED_SCORE_PENALTY = 0.2
RELIABLE_SIDE_SCORE_BONUS = 0.3

# Degrees of roll.
MAX_UPRIGHT_ROLL = 40  # in the photo. Beyond this, the photo is suspected to be rotated
MAX_UNTILTED_ROLL = 45  # in the tile. Beyond this, another quarter turn is closer to upright

# Photos that are merely not certain are retried in a small chunk, or if enough proved rotated.
MAX_SMALL_CHUNK_PHOTOS = 256
MIN_ROTATED_FRACTION = 0.001
RETRIED_QUARTER_TURNS = (1, 2, 3)

# In canvas pixels: a half-size thumbnail with a wide margin, for a face that overfills its photo.
PADDED_TILE_SIDE = 64
PADDED_TILE_MARGIN = 32

# A box that lies mostly within another is the same face, unless it is far smaller.
MIN_CONTAINED_FRACTION = 0.75  # of the smaller box's area
MIN_COVERED_FRACTION = 0.1  # of the better box's area

TileDetector = Callable[[Iterable[Tile]], Faces]


def refine_detections(
    initial_faces: Faces,
    photo_sizes: Mapping[int, Size],
    detect_in_tiles: TileDetector,
    thorough: bool = False,
) -> Faces:
    """Return the final faces of the photos in `photo_sizes`, by photo index and descending size.

    Args:
        initial_faces: The detections in the tiles of `plan_pyramid_tiles`.
        photo_sizes: Each photo's size, by its index.
        thorough: Retry rotated every photo that lacks a face with `CERTAIN_SCORE`.
    """
    is_final = _is_sole_certain_face(initial_faces)
    final_faces = initial_faces[is_final]  # of most photos, which then need no Python loop
    final_photos = set(final_faces.photo_indices.tolist())

    refiner = _Refiner(initial_faces[~is_final], photo_sizes, detect_in_tiles)
    # A small face scores low. Its close-up may make the rotated tiles unnecessary.
    refiner.add_close_ups(list(refiner.faces_by_photo))

    suspect_photos = [
        index
        for index in photo_sizes
        if index not in final_photos and _is_rotation_suspected(refiner.get_faces(index))
    ]
    uncertain_photos = [
        index
        for index in sorted(refiner.faces_by_photo.keys() - set(suspect_photos))
        if not _has_certain_face(refiner.get_faces(index))
    ]
    rotated_count = refiner.try_rotations(suspect_photos)
    # Where suspect photos prove to be rotated, some that seem upright will be rotated too.
    has_rotated_photos = rotated_count >= MIN_ROTATED_FRACTION * len(photo_sizes)
    if has_rotated_photos or thorough or len(photo_sizes) <= MAX_SMALL_CHUNK_PHOTOS:
        refiner.try_rotations(uncertain_photos)

    faces = concatenate_faces([final_faces, *refiner.faces_by_photo.values()])
    return faces[np.lexsort((-faces.sides, faces.photo_indices))]


class _Refiner:
    """The best faces so far of each photo, which each method updates from further tiles."""

    def __init__(
        self,
        faces: Faces,
        photo_sizes: Mapping[int, Size],
        detect_in_tiles: TileDetector,
    ) -> None:
        self._photo_sizes = photo_sizes
        self._detect_faces = detect_in_tiles
        self.faces_by_photo = {
            index: _suppress_duplicates(photo_faces)
            for index, photo_faces in faces.group_by_photo().items()
        }

    def get_faces(self, photo_index: int) -> Faces:
        return self.faces_by_photo.get(photo_index, NO_FACES)

    def add_close_ups(self, photo_indices: list[int]) -> None:
        self._add_detections(map(self._plan_close_up_tiles, photo_indices))

    def try_rotations(self, photo_indices: list[int]) -> int:
        """Keep each photo's best rotation, and return the number of certainly rotated photos."""
        rotated_photos = []
        retried_faces = self._detect_in_tiles(map(self._plan_retry_tiles, photo_indices))
        for index, new_faces in retried_faces.items():
            candidates = concatenate_faces([self.get_faces(index), new_faces])
            self.faces_by_photo[index] = _suppress_duplicates(_select_best_rotation(candidates))
            if self.get_faces(index).quarter_turns.any():
                rotated_photos.append(index)
        self._add_detections(map(self._plan_rotated_pyramid, rotated_photos))
        self.add_close_ups(rotated_photos)
        return sum(_has_certain_face(self.get_faces(index)) for index in rotated_photos)

    def _add_detections(self, tiles_by_photo: Iterable[list[Tile]]) -> None:
        for index, new_faces in self._detect_in_tiles(tiles_by_photo).items():
            candidates = concatenate_faces([self.get_faces(index), new_faces])
            self.faces_by_photo[index] = _suppress_duplicates(candidates)

    def _detect_in_tiles(self, tiles_by_photo: Iterable[list[Tile]]) -> dict[int, Faces]:
        return self._detect_faces(flatten(tiles_by_photo)).group_by_photo()

    def _plan_close_up_tiles(self, photo_index: int) -> list[Tile]:
        size = self._photo_sizes[photo_index]
        faces = self.get_faces(photo_index)
        return [
            plan_close_up_tile(photo_index, size, faces.boxes[row], int(faces.quarter_turns[row]))
            for row in np.flatnonzero(_is_undersampled(faces))
        ]

    def _plan_rotated_pyramid(self, photo_index: int) -> list[Tile]:
        quarter_turns = int(self.get_faces(photo_index).quarter_turns[0])
        return plan_pyramid_tiles(photo_index, self._photo_sizes[photo_index], quarter_turns)

    def _plan_retry_tiles(self, photo_index: int) -> list[Tile]:
        """Return rotated tiles and, for a photo without a credible face, a padded one."""
        size = self._photo_sizes[photo_index]
        faces = self.get_faces(photo_index)
        has_credible_face = faces.scores.max(initial=0) >= CREDIBLE_SCORE
        if has_credible_face and max(size) > MAX_THUMBNAIL_ONLY_SIDE:
            best_box = faces.boxes[faces.scores.argmax()]  # one face shows the photo's rotation
            return [
                plan_close_up_tile(photo_index, size, best_box, quarter_turns)
                for quarter_turns in RETRIED_QUARTER_TURNS
            ]
        tiles = [
            tile
            for quarter_turns in RETRIED_QUARTER_TURNS
            for tile in plan_coarse_tiles(photo_index, size, quarter_turns)
        ]
        if not has_credible_face:
            tiles += [
                plan_full_tile(photo_index, size, PADDED_TILE_SIDE, margin=PADDED_TILE_MARGIN)
            ]
        return tiles


def _is_sole_certain_face(faces: Faces) -> BoolArray:
    is_sole = np.bincount(faces.photo_indices)[faces.photo_indices] == 1
    is_certain = faces.scores >= CERTAIN_SCORE
    return is_sole & is_certain & ~_is_rolled(faces) & ~_is_undersampled(faces)


def _is_rolled(faces: Faces) -> BoolArray:
    return abs(compute_roll(faces.landmarks)) > MAX_UPRIGHT_ROLL


def _is_undersampled(faces: Faces) -> BoolArray:
    """Return which faces may be usable, but were too small in their tile for reliable landmarks."""
    sides = faces.sides
    return (sides * faces.scales < MIN_RELIABLE_SIDE) & (sides > MIN_CLOSE_UP_SIDE)


def _has_certain_face(faces: Faces) -> bool:
    return bool(faces.scores.max(initial=0) >= CERTAIN_SCORE)


def _is_rotation_suspected(faces: Faces) -> bool:
    """Return whether a photo's best face is missing, scores low or is far from upright."""
    if faces.scores.max(initial=0) < ROTATION_SUSPECT_SCORE:
        return True
    return bool(_is_rolled(faces)[faces.scores.argmax()])


def _select_best_rotation(faces: Faces) -> Faces:
    """Return one photo's faces from the tiles of the one rotation that shows a face best."""
    is_unrotated = faces.quarter_turns == 0
    is_credible = faces.scores >= CREDIBLE_SCORE
    roll_in_tile = (compute_roll(faces.landmarks) - 90 * faces.quarter_turns + 180) % 360 - 180

    # Most photos are upright, so unrotated tiles have a prior in their favor.
    merits = faces.scores + UPRIGHT_SCORE_BONUS * is_unrotated
    merits = np.maximum(merits, ROTATION_OVERRIDE_SCORE * (is_unrotated & is_credible))
    merits -= TILTED_SCORE_PENALTY * (abs(roll_in_tile) > MAX_UNTILTED_ROLL)
    merits[~is_unrotated & ~is_credible] = -1
    best_quarter_turns = faces.quarter_turns[merits.argmax()] if merits.max() > 0 else 0
    return faces[faces.quarter_turns == best_quarter_turns]


def _suppress_duplicates(faces: Faces) -> Faces:
    """Keep the best of each face's detections in one photo, by greedy non-maximum suppression."""
    if len(faces) < 2:
        return faces
    tile_sides = faces.sides * faces.scales
    is_reliable = (tile_sides >= MIN_RELIABLE_SIDE) & (tile_sides <= MAX_RELIABLE_SIDE)
    merits = faces.scores + RELIABLE_SIDE_SCORE_BONUS * is_reliable
    faces = faces[np.argsort(-merits, kind="stable")]

    areas = compute_areas(faces.boxes)
    intersections = compute_intersections(faces.boxes, faces.boxes)
    unions = areas[:, None] + areas - intersections
    is_contained = intersections > MIN_CONTAINED_FRACTION * np.minimum(areas[:, None], areas)
    is_covering = intersections > MIN_COVERED_FRACTION * areas[:, None]
    is_same_face = (intersections > NMS_IOU_THRESHOLD * unions) | (is_contained & is_covering)

    is_kept = np.ones(len(faces), bool)
    for row in range(len(faces)):
        if is_kept[row]:
            is_kept[row + 1 :] &= ~is_same_face[row, row + 1 :]
    return faces[is_kept]
