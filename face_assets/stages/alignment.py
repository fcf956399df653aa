"""Step 2: detect the faces on a shard's canvases, and cut each one's crop from its photo."""

import hashlib
from collections.abc import Callable, Iterator

import polars as pl
from polars import col

from face_assets.execution.output import StageOutput
from face_assets.execution.stage import define_stage
from face_assets.execution.task import Task
from face_assets.extraction.alignment import (
    create_prealigned_faces,
)
from face_assets.extraction.cropping import extract_chunk
from face_assets.extraction.decoding.photos import InvalidPhotoError, open_photo
from face_assets.extraction.detection.boxes import clip_boxes
from face_assets.extraction.detection.detector import Detector
from face_assets.extraction.detection.faces import (
    NO_FACES,
    Faces,
    build_face_table,
)
from face_assets.extraction.stitching.layout import parse_tile_table
from face_assets.models.devices import get_crop_batch_size
from face_assets.schemas import (
    BOX_COLUMNS,
    CROPS,
    FACES,
    FILES_WITHOUT_FACES,
    PHOTOS,
    TILES,
    DropReason,
)
from face_assets.sources.base import Source
from face_assets.stages.support.crop_files import read_crop_file, rebatch_crops, write_crop_file
from face_assets.stages.support.photo_reading import PhotoReader, describe_drop
from face_assets.storage.face_registry import FaceRegistry
from face_assets.storage.stage_records import StageReport, count_drops
from face_assets.utils.threads import map_batched_in_threads, map_in_threads

FACE_ID_HASH_DIGITS = 20
CROP_HASH_BYTES = 12


class FaceOutput(StageOutput):
    def read_crops(self, shard: str, face_ids: pl.Series) -> Iterator[pl.DataFrame]:
        """Yield these faces' CROPS rows in batches, in stored order."""
        return read_crop_file(self.get_table_path(CROPS, shard), face_ids)

    def read_crops_across_shards(self, faces: pl.DataFrame) -> Iterator[pl.DataFrame]:
        """Like `read_crops`, for a table of `shard` and `face_id`."""
        for (shard,), shard_faces in faces.group_by("shard", maintain_order=True):
            yield from self.read_crops(shard, shard_faces["face_id"])

    def map_crops[Result](
        self, function: Callable[[pl.DataFrame], Result], shard: str, face_ids: pl.Series
    ) -> Iterator[Result]:
        """Yield `function` of each batch of these faces' CROPS rows, computed on all cores."""
        row_groups = self.read_crops(shard, face_ids)
        return map_in_threads(function, rebatch_crops(row_groups, get_crop_batch_size()))

    def read_columns(self, *names: str) -> pl.DataFrame:
        """Return `face_id` and these columns for the faces of all shards."""
        tables = (self.read_table(FACES, shard, ["face_id", *names]) for shard in self.shards)
        return pl.concat(tables)


@define_stage(FaceOutput, version=6, main_table=FACES, libraries=("onnx",))
def detect_and_align_faces(
    task: Task,
    canvases: StageOutput,
    source: Source,
    is_aligned: bool,
    load_detector: Callable[[], Detector],
    thorough: bool,
    face_registry: FaceRegistry,
) -> StageReport:
    """Every face, mapped back to its photo and aligned from the original to 112 x 112."""
    photos = canvases.read_table(PHOTOS, task.shard).with_columns(
        photo=pl.row_index().cast(pl.Int32)
    )
    readable_photos = photos.filter(col("dropped").is_null())
    cached_faces, new_photos = _reuse_detections(task, readable_photos)

    extractor = _Extractor(task, PhotoReader(source, task), new_photos)
    with source.prefetch_files(new_photos["path"].to_list()):
        if is_aligned:
            new_faces = [extractor.copy_aligned_photos()]
        else:
            tiles = canvases.read_table(TILES, task.shard).join(new_photos, "photo", "semi")
            chunks = tiles.sort(TILES.key).partition_by("chunk")
            new_faces = [
                extractor.extract_faces(each, load_detector(), thorough) for each in chunks
            ]
    faces = pl.concat([cached_faces, *new_faces]).sort("photo", maintain_order=True)
    faces = faces.join(photos, "photo", maintain_order="left")
    crop_hashes = [hashlib.sha256(crop).digest()[:CROP_HASH_BYTES] for crop in faces["jpeg"]]
    faces = faces.with_columns(
        face_id=_assign_face_ids(faces, face_registry),
        crop_hash=pl.Series(crop_hashes, dtype=pl.Binary),
    )
    files_without_faces = (
        photos.update(extractor.build_drop_table(), "photo")
        .join(faces, "photo", "anti", maintain_order="left")
        .with_columns(col("dropped").fill_null(DropReason.NO_FACE.value))
    )
    write_crop_file(task.output_directory / CROPS.file_name, faces)
    task.write_table(FACES, faces)
    task.write_table(FILES_WITHOUT_FACES, files_without_faces)
    counts = {"photos": len(readable_photos), "searched": len(new_photos), "faces": len(faces)}
    newly_dropped = files_without_faces.join(readable_photos, "photo", "semi")
    return StageReport(counts=counts, drops=count_drops(newly_dropped["dropped"]))


def _reuse_detections(task: Task, photos: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the previous output's faces in these photos, and the photos that it lacks.

    Photos are matched by content, so a moved or copied one is not searched again.
    """
    is_first_copy = col("source") == col("source").first().over("sha256")
    has_score = col("detector_score").is_not_null()  # an upgrade removes those that are unreliable
    known_faces = task.read_previous_table(FACES).filter(is_first_copy, has_score)
    known_crops = task.read_previous_table(CROPS)
    known_faces = known_faces.join(known_crops, "face_id", maintain_order="left")
    known_files = task.read_previous_table(FILES_WITHOUT_FACES)
    faceless_photos = known_files.filter(dropped=DropReason.NO_FACE.value)
    searched_hashes = pl.concat([known_faces["sha256"], faceless_photos["sha256"]])
    new_photos = photos.filter(~col("sha256").is_in(searched_hashes.implode()))
    faces = photos["photo", "sha256"].join(known_faces, "sha256", maintain_order="left_right")
    return faces.select(_attach_crops(NO_FACES, []).columns), new_photos


class _Extractor:
    """Gives the faces and crops of new photos, and collects the errors of invalid ones."""

    def __init__(self, task: Task, reader: PhotoReader, photos: pl.DataFrame) -> None:
        self._task = task
        self._reader = reader
        self._rows = {
            row["photo"]: row for row in photos["photo", "path", "sha256", "size"].to_dicts()
        }
        self._errors: dict[int, InvalidPhotoError] = {}

    def extract_faces(
        self, tiles: pl.DataFrame, detector: Detector, thorough: bool
    ) -> pl.DataFrame:
        faces, crops, errors = extract_chunk(
            parse_tile_table(tiles),
            self._read_photo,
            detector,
            thorough,
            self._task.check_cancelled,
        )
        self._errors |= errors
        self._task.advance_progress(tiles["photo"].n_unique() / len(self._rows))
        return _attach_crops(faces, [(crop, "jpg") for crop in crops])

    def copy_aligned_photos(self) -> pl.DataFrame:
        def copy_photo(index: int) -> tuple[int, tuple[bytes, str]] | None:
            try:
                return index, open_photo(self._read_photo(index)).encode_losslessly()
            except InvalidPhotoError as error:
                self._errors[index] = error
                return None

        results = map_batched_in_threads(
            copy_photo, self._rows, lambda index: self._rows[index]["size"]
        )
        crops = dict(filter(None, self._task.track_progress(results, len(self._rows))))
        return _attach_crops(create_prealigned_faces(list(crops)), list(crops.values()))

    def build_drop_table(self) -> pl.DataFrame:
        rows = [{"photo": index} | describe_drop(error) for index, error in self._errors.items()]
        return pl.DataFrame(rows, {"photo": pl.Int32, "dropped": pl.String, "detail": pl.String})

    def _read_photo(self, index: int) -> bytes:
        self._task.check_cancelled()
        return self._reader.read_unchanged_file(self._rows[index])


def _attach_crops(faces: Faces, crops: list[tuple[bytes, str]]) -> pl.DataFrame:
    """`crops` has each face's encoded image and file suffix."""
    crop_table = pl.DataFrame(crops, {"jpeg": pl.Binary, "suffix": pl.String}, orient="row")
    return build_face_table(faces).with_columns(crop_table)


def _assign_face_ids(faces: pl.DataFrame, face_registry: FaceRegistry) -> pl.Series:
    """An id is a hash of the photo's path and content, and the face's number in the registry."""
    boxes = clip_boxes(faces[BOX_COLUMNS].to_numpy(), faces["width", "height"].to_numpy())
    numbers = face_registry.assign_face_numbers(faces["sha256"], faces["photo"].to_numpy(), boxes)
    photo_ids = (
        hashlib.sha256(path + sha256.encode()).hexdigest()[:FACE_ID_HASH_DIGITS]
        for path, sha256 in faces["path", "sha256"].rows()
    )
    pairs = zip(photo_ids, numbers.tolist(), strict=True)
    return pl.Series([f"{photo_id}_{number}" for photo_id, number in pairs], dtype=pl.String)
