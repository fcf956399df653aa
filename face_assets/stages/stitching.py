"""Step 1: read and hash a shard's files, and lay the photos out on canvases."""

from functools import partial
from operator import itemgetter

import polars as pl
from polars import col

from face_assets.execution.output import StageOutput
from face_assets.execution.stage import define_stage
from face_assets.execution.task import Task
from face_assets.extraction.decoding.photos import InvalidPhotoError, open_photo
from face_assets.extraction.stitching.layout import PhotoHeader, build_tile_table, plan_chunks
from face_assets.models.constants import CROP_SIZE
from face_assets.schemas import ENCODING_COLUMNS, FILE_STATE_COLUMNS, PHOTOS, TILES, DropReason
from face_assets.sources.base import Source
from face_assets.sources.problems import get_drop_reason
from face_assets.stages.support.photo_reading import PhotoReader, PhotoRow, describe_drop
from face_assets.storage.stage_records import StageReport, count_drops
from face_assets.utils.threads import map_batched_in_threads

DECLARED_ENCODING: PhotoRow = {"quantization_step": 0.0, "is_grayscale": False}  # of a video frame
LACKS_EXTRA = col("detail").str.contains("is not installed: ", literal=True).fill_null(False)


@define_stage(StageOutput, version=7, main_table=PHOTOS, libraries=("opencv",))
def stitch_canvases(
    task: Task, files: pl.DataFrame, source: Source, is_aligned: bool, forgotten_hashes: list[str]
) -> StageReport:
    """The layout of the photos on fixed-size canvases, so that one detector pass serves many."""
    unchanged_rows = _find_unchanged_photos(task.read_previous_table(PHOTOS), files)
    describe_file = partial(
        _describe_file, PhotoReader(source, task), unchanged_rows, set(forgotten_hashes), is_aligned
    )
    listed_paths = files.filter(col("problem").is_null())["path"]
    with source.prefetch_files([path for path in listed_paths if path not in unchanged_rows]):
        rows = map_batched_in_threads(describe_file, files.to_dicts(), itemgetter("size"))
        photos = pl.DataFrame(list(task.track_progress(rows, len(files))), PHOTOS.schema)

    task.needs_retry |= not photos.filter(LACKS_EXTRA).is_empty()
    readable_photos = photos.with_row_index("photo").filter(
        col("dropped").is_null(), not is_aligned
    )
    columns = readable_photos["photo", "width", "height", "size", "quantization_step"]
    headers = (
        PhotoHeader(photo_index, (width, height), file_bytes, is_jpeg=quantization_step > 0)
        for photo_index, width, height, file_bytes, quantization_step in columns.iter_rows()
    )
    tiles = build_tile_table(plan_chunks(headers))
    task.write_table(PHOTOS, photos)
    task.write_table(TILES, tiles)
    counts = {"files": len(photos), "tiles": len(tiles), "canvases": tiles["canvas"].n_unique()}
    return StageReport(counts=counts, drops=count_drops(photos["dropped"]))


def _find_unchanged_photos(previous: pl.DataFrame, files: pl.DataFrame) -> dict[bytes, PhotoRow]:
    """Return the previous rows, by path, of the files that need not be read again."""
    unread_reasons = [DropReason.UNREADABLE.value, DropReason.SKIPPED.value]
    was_read = col("sha256").is_not_null() | ~col("dropped").is_in(unread_reasons)
    unchanged = previous.filter(was_read, ~LACKS_EXTRA).join(files, FILE_STATE_COLUMNS, "semi")
    return {row["path"]: row for row in unchanged.to_dicts()}


def _describe_file(
    reader: PhotoReader,
    unchanged_rows: dict[bytes, PhotoRow],
    forgotten_hashes: set[str],
    is_aligned: bool,
    file: PhotoRow,
) -> PhotoRow:
    row = {name: file[name] for name in ("source", *FILE_STATE_COLUMNS)}
    if problem := file["problem"]:
        return row | {"dropped": get_drop_reason(problem).value, "detail": problem}
    if previous_row := unchanged_rows.get(file["path"]):
        if previous_row["sha256"] in forgotten_hashes:
            return row | {"sha256": previous_row["sha256"], "dropped": DropReason.FORGOTTEN.value}
        if previous_row["dropped"] != DropReason.FORGOTTEN:
            return previous_row | row  # adding a second source renames the files
    try:
        declared_photo = reader.source.get_declared_photo(file["path"])
        if declared_photo:
            row["sha256"] = declared_photo.sha256
        else:
            content, row["sha256"] = reader.read_file(file["path"])
        if row["sha256"] in forgotten_hashes:
            return row | {"dropped": DropReason.FORGOTTEN.value}
        header = (
            DECLARED_ENCODING | declared_photo._asdict()
            if declared_photo
            else _read_header(content)
        )
        if is_aligned and (header["width"], header["height"]) != (CROP_SIZE, CROP_SIZE):
            detail = f"{header['width']} x {header['height']} is not {CROP_SIZE} x {CROP_SIZE}"
            raise InvalidPhotoError(DropReason.WRONG_SIZE, detail)
        return row | header
    except InvalidPhotoError as error:
        return row | describe_drop(error)


def _read_header(content: bytes) -> PhotoRow:
    if not content:
        raise InvalidPhotoError(DropReason.UNREADABLE, "the file is empty")
    photo = open_photo(content)
    width, height = photo.size
    encoding = {name: getattr(photo, name) for name in ENCODING_COLUMNS}
    return {"width": width, "height": height} | encoding
