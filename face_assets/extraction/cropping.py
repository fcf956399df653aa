"""Steps 1 and 2 for a chunk of photos, each of which is decoded once: tiles, faces and crops."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from more_itertools import flatten, map_reduce
from PIL import Image, ImageOps

from face_assets.extraction.alignment import align_faces, estimate_transforms
from face_assets.extraction.decoding.jpeg import decode_jpeg, encode_jpeg
from face_assets.extraction.decoding.photos import CachedPhoto, InvalidPhotoError, Size, open_photo
from face_assets.extraction.detection.coordinates import map_to_photos
from face_assets.extraction.detection.detector import Detector
from face_assets.extraction.detection.faces import Faces, concatenate_faces
from face_assets.extraction.detection.refinement import refine_detections
from face_assets.extraction.stitching.canvases import Canvas, stitch_tiles
from face_assets.extraction.stitching.layout import PhotoHeader, plan_chunks
from face_assets.extraction.stitching.tiles import (
    Tile,
    cut_tiles,
    get_decoding_scale,
    plan_pyramid_tiles,
)
from face_assets.models.constants import CROP_SIZE
from face_assets.utils.arrays import PixelArray
from face_assets.utils.threads import map_batched_in_threads, map_in_threads


class ExtractedFaces(NamedTuple):
    faces: Faces  # by photo index and descending size
    encoded_crops: list[bytes]  # one JPEG a face
    errors: dict[int, InvalidPhotoError]  # by photo index. These photos have no faces


def extract_chunk(
    tiles: Sequence[Tile],
    read_photo: Callable[[int], bytes],
    detector: Detector,
    thorough: bool = False,
    check_cancelled: Callable[[], None] = lambda: None,
) -> ExtractedFaces:
    """Detect and align the faces of the photos that `tiles` show.

    Args:
        tiles: The pyramid tiles of a chunk of `plan_chunks`.
        read_photo: Returns the file with this photo index, or raises InvalidPhotoError.
        thorough: Retry more photos rotated.
    """
    photo_sizes = {tile.photo_index: tile.photo_size for tile in tiles}
    chunk = _DecodedChunk(photo_sizes, read_photo)

    def detect_on_canvas(canvas: Canvas) -> Faces:
        check_cancelled()
        detections = detector.detect_faces(canvas.render_cells(chunk.cut_tile))
        return map_to_photos(detections, canvas)

    def detect_in_tiles(requested_tiles: Iterable[Tile]) -> Faces:
        canvases = stitch_tiles(chunk.prepare_tiles(requested_tiles))
        return concatenate_faces(map_in_threads(detect_on_canvas, canvases))

    faces = refine_detections(detect_in_tiles(tiles), photo_sizes, detect_in_tiles, thorough)
    crops_by_photo = chunk.cut_crops(faces)
    return ExtractedFaces(
        faces.select_photos(crops_by_photo), list(flatten(crops_by_photo.values())), chunk.errors
    )


class _DecodedChunk:
    """The decoded photos of a chunk. One that proves to be invalid moves to `errors`."""

    def __init__(self, photo_sizes: dict[int, Size], read_photo: Callable[[int], bytes]) -> None:
        self._photo_sizes = photo_sizes
        self._detailed_tiles: dict[Tile, PixelArray] = {}
        self.errors: dict[int, InvalidPhotoError] = {}

        def decode_photo(index: int) -> CachedPhoto:
            return CachedPhoto(read_photo(index), get_decoding_scale(photo_sizes[index]))

        self._photos = self._map_photos(decode_photo, photo_sizes)

    def prepare_tiles(self, tiles: Iterable[Tile]) -> list[Tile]:
        """Cut the tiles that need more detail than is cached, with one decoding for each photo."""
        valid_tiles = [tile for tile in tiles if tile.photo_index not in self.errors]
        detailed = (t for t in valid_tiles if not self._photos[t.photo_index].has_scale(t.scale))
        tiles_by_photo = map_reduce(detailed, lambda tile: tile.photo_index)
        images_by_photo = self._map_photos(
            lambda index: cut_tiles(self._photos[index], tiles_by_photo[index]), tiles_by_photo
        )
        self._detailed_tiles = {
            tile: image
            for index, images in images_by_photo.items()
            for tile, image in zip(tiles_by_photo[index], images, strict=True)
        }
        return [tile for tile in valid_tiles if tile.photo_index not in self.errors]

    def cut_tile(self, tile: Tile) -> PixelArray:
        image = self._detailed_tiles.get(tile)
        return cut_tiles(self._photos[tile.photo_index], [tile])[0] if image is None else image

    def cut_crops(self, faces: Faces) -> dict[int, list[bytes]]:
        """Return each valid photo's encoded crops. `faces` must be sorted by photo."""
        transforms = estimate_transforms(faces.landmarks)
        photo_indices, starts = np.unique(faces.photo_indices, return_index=True)
        transforms_by_photo = dict(
            zip(photo_indices.tolist(), np.split(transforms, starts)[1:], strict=True)
        )

        def cut_photo_crops(index: int) -> list[bytes]:
            return list(
                map(encode_jpeg, align_faces(self._photos[index], transforms_by_photo[index]))
            )

        return self._map_photos(cut_photo_crops, transforms_by_photo)

    def _map_photos[Result](
        self, function: Callable[[int], Result], photo_indices: Iterable[int]
    ) -> dict[int, Result]:
        def apply_function(index: int) -> tuple[int, Result] | None:
            try:
                return index, function(index)
            except InvalidPhotoError as error:
                self.errors[index] = error
                return None

        def estimate_file_bytes(index: int) -> int:
            width, height = self._photo_sizes[index]
            return width * height // 8  # a JPEG has about one bit a pixel

        valid_indices = [index for index in photo_indices if index not in self.errors]
        return dict(
            filter(None, map_batched_in_threads(apply_function, valid_indices, estimate_file_bytes))
        )


def extract_faces(encoded_photo: bytes, detector: Detector) -> tuple[Faces, PixelArray]:
    """Return a photo's faces, largest first, and their crops as a clean would store them.

    Raises:
        InvalidPhotoError: `encoded_photo` is not a supported image, or is damaged or too large.
    """
    tiles = plan_pyramid_tiles(0, open_photo(encoded_photo).size)
    faces, encoded_crops, errors = extract_chunk(tiles, lambda _index: encoded_photo, detector)
    if errors:
        raise errors[0]
    crops = np.array([decode_jpeg(crop) for crop in encoded_crops], np.uint8)
    return faces, crops.reshape(-1, CROP_SIZE, CROP_SIZE, 3)


def extract_central_crops(
    encoded_photos: Sequence[bytes], load_detector: Callable[[], Detector]
) -> tuple[PixelArray, int]:
    """Return the crop of each photo's most central face, and the count of photos without a face.

    A photo of 112 x 112 is taken to be aligned, and `load_detector` is not called if all are.
    A photo without a face gives its central square.
    """
    unaligned_photos = {}
    for index, encoded_photo in enumerate(encoded_photos):
        photo = open_photo(encoded_photo)
        if photo.size != (CROP_SIZE, CROP_SIZE):
            is_jpeg = photo.quantization_step > 0
            unaligned_photos[index] = PhotoHeader(index, photo.size, len(encoded_photo), is_jpeg)

    central_crops: dict[int, bytes] = {}
    for tiles in plan_chunks(unaligned_photos.values()):
        faces, encoded_crops, _ = extract_chunk(tiles, encoded_photos.__getitem__, load_detector())
        photo_sizes = np.array([unaligned_photos[index].size for index in faces.photo_indices])
        offsets = faces.boxes[:, :2] + faces.boxes[:, 2:] - photo_sizes.reshape(-1, 2)
        for row in np.argsort(np.hypot(*offsets.T), kind="stable"):
            central_crops.setdefault(int(faces.photo_indices[row]), encoded_crops[row])

    def load_crop(index: int) -> PixelArray:
        if index in central_crops:
            return decode_jpeg(central_crops[index])
        image = Image.fromarray(open_photo(encoded_photos[index]).decode_pixels())
        return np.asarray(ImageOps.fit(image, (CROP_SIZE, CROP_SIZE)))

    crops = np.stack(list(map_in_threads(load_crop, range(len(encoded_photos)))))
    return crops, len(unaligned_photos) - len(central_crops)
