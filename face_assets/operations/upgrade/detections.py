"""Keeping the release's crops where they are right, so that an upgrade leaves identities alone.

Detecting again shifts landmarks slightly, which can move a borderline face. It is needed for
photos with several faces, whose boxes a rerun exchanged; for large ones, whose small faces were
missed; and for those that were read without their color profile, or as a RAW file's thumbnail.
"""

import shutil
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
from polars import col

from face_assets.execution.cache import StageCache
from face_assets.extraction.decoding.photos import InvalidPhotoError, Photo
from face_assets.operations.upgrade.records import (
    is_output_reusable,
    read_released_record,
    write_adopted_record,
)
from face_assets.pipeline import FACES as FACES_STAGE
from face_assets.schemas import CROPS, FACES, FILES_WITHOUT_FACES
from face_assets.sources.base import Source
from face_assets.stages.support.model_loading import load_bundle
from face_assets.storage.atomic import write_atomically
from face_assets.storage.project_store import ProjectStore
from face_assets.storage.stage_records import StageReport
from face_assets.storage.tables import read_table, write_table

RELEASED_STAGE_VERSION = 3
MAX_FULLY_SEARCHED_SIDE = 2000  # px


def adopt_detections(cache: StageCache) -> None:
    store = cache.store
    output = cache.open_output(FACES_STAGE)
    for shard in output.shards:
        directory = output.get_directory(shard)
        if not read_released_record(directory):
            continue
        store.source.check_available()
        settings = store.settings.model_dump(include={"precision", "thorough"})
        config = load_bundle(store).detector.digest, settings, store.is_aligned
        if is_output_reusable(directory, RELEASED_STAGE_VERSION, config):
            _adopt_shard(store, shard, directory, cache.compute_config_hash(FACES_STAGE, shard))


def _adopt_shard(store: ProjectStore, shard: str, directory: Path, config_hash: str) -> None:
    """A face to detect again loses only its score, so that `forget` can still find it."""
    faces = read_table(directory / FACES.file_name)
    is_small = pl.max_horizontal("width", "height") <= MAX_FULLY_SEARCHED_SIDE
    candidates = faces.filter(is_small, col("source").is_unique())
    candidates = candidates.join(store.file_index.get_shard_files(shard), "source")
    rows = filter(partial(_is_decoded_alike, store.source), candidates.iter_rows(named=True))
    is_kept = col("face_id").is_in([row["face_id"] for row in rows])
    faces = faces.with_columns(pl.when(is_kept).then("detector_score"))
    with write_atomically(directory) as new_directory:
        new_directory.mkdir()
        shutil.copyfile(directory / CROPS.file_name, new_directory / CROPS.file_name)
        faces.write_parquet(new_directory / FACES.file_name)
        no_files = FILES_WITHOUT_FACES.create_empty()
        write_table(new_directory / FILES_WITHOUT_FACES.file_name, FILES_WITHOUT_FACES, no_files)
        write_adopted_record(new_directory, config_hash, StageReport())


def _is_decoded_alike(source: Source, row: dict[str, Any]) -> bool:
    with suppress(OSError, InvalidPhotoError), source.open_file(row["path"]) as file:
        photo = Photo(file)
        return photo.size == (row["width"], row["height"]) and not photo.needs_color_conversion
    return False
