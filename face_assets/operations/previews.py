"""Contact sheets of a shard at a stage. They are files in the output, and are deleted with it."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from more_itertools import chunked
from polars import col

from face_assets.execution.cache import StageCache
from face_assets.execution.stage import Stage
from face_assets.extraction.decoding.jpeg import encode_jpeg
from face_assets.extraction.decoding.photos import InvalidPhotoError, open_photo
from face_assets.extraction.stitching.canvases import stitch_tiles
from face_assets.extraction.stitching.layout import parse_tile_table
from face_assets.extraction.stitching.tiles import Tile, cut_tiles
from face_assets.operations.stage_faces import read_face_groups
from face_assets.pipeline import CANVASES, FACES, QUALITY
from face_assets.publishing.contact_sheet import COLUMN_COUNT, ROW_COUNT, draw_contact_sheet
from face_assets.schemas import PHOTOS, TILES
from face_assets.storage.atomic import write_atomically
from face_assets.utils.arrays import PixelArray

CONTACT_SHEET_SUFFIX = ".contact_sheet.jpg"
MAX_PREVIEW_TILE_COUNT = 6  # each costs the decoding of a photo


def write_contact_sheet(cache: StageCache, stage: Stage[Any], shard: str) -> Path | None:
    """Return the path of the sheet, or None if the output has no faces that may be shown."""
    # A forgotten person's new photo is recognized only once it is embedded.
    may_show_forgotten = cache.store.forgotten.has_templates and stage in QUALITY.lineage
    if may_show_forgotten or not stage.is_partitioned:
        return None
    # Hidden files are no part of an output's hash.
    path = cache.open_output(stage).get_directory(shard) / f".{shard}{CONTACT_SHEET_SUFFIX}"
    if not path.exists():
        image = (
            _draw_canvas(cache, shard) if stage is CANVASES else _draw_groups(cache, stage, shard)
        )
        if not image:
            return None
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(image)
    return path


def _draw_canvas(cache: StageCache, shard: str) -> bytes | None:
    """Render the first cells of the first canvas. That of a missing photo stays empty."""
    canvases = cache.open_output(CANVASES)
    tiles = parse_tile_table(canvases.read_table(TILES, shard).filter(canvas=0))
    if not tiles:
        return None
    paths = canvases.read_table(PHOTOS, shard, ["path"])["path"]

    def read_tile(tile: Tile) -> PixelArray:
        with suppress(OSError, InvalidPhotoError):
            photo = open_photo(cache.store.source.read_file(paths[tile.photo_index]))
            return cut_tiles(photo, [tile])[0]
        return np.zeros((0, 0, 3), np.uint8)

    [canvas] = stitch_tiles(tiles[:MAX_PREVIEW_TILE_COUNT])
    return encode_jpeg(np.hstack(list(canvas.render_cells(read_tile))))


def _draw_groups(cache: StageCache, stage: Stage[Any], shard: str) -> bytes | None:
    """Draw a row for each of the largest groups, or several rows of the only group."""
    faces = read_face_groups(cache, stage, shard)
    if faces.is_empty():
        return None
    rows_per_group = ROW_COUNT if faces["group"].n_unique() == 1 else 1
    groups = (
        faces.group_by("group", maintain_order=True)
        .agg(col("face_id").head(rows_per_group * COLUMN_COUNT), pl.len())
        .sort("len", descending=True, maintain_order=True)
        .head(ROW_COUNT + 1)
    )
    batches = cache.open_output(FACES).read_crops(shard, groups["face_id"].explode())
    crop_by_id = dict(pl.concat(batches).rows())
    rows = [
        (group, [crop_by_id[face_id] for face_id in row_ids])
        for group, face_ids in groups["group", "face_id"].rows()
        for row_ids in chunked(face_ids, COLUMN_COUNT)
    ]
    return draw_contact_sheet(rows)
