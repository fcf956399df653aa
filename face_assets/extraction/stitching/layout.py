"""A shard's layout: its photos in chunks that fit in memory, and their tiles on canvases."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import polars as pl
from more_itertools import constrained_batches

from face_assets.extraction.decoding.photos import Size
from face_assets.extraction.stitching.canvases import stitch_tiles
from face_assets.extraction.stitching.tiles import Tile, get_decoding_scale, plan_pyramid_tiles
from face_assets.schemas import TILES

# A chunk's photos stay decoded from detection to alignment. It holds 1,250 photos of 250 px.
MAX_CHUNK_BYTES = 2**28
MAX_CHUNK_LENGTH = 2048


class PhotoHeader(NamedTuple):
    photo_index: int
    size: Size
    file_bytes: int
    is_jpeg: bool  # only a JPEG is decoded at a reduced size

    @property
    def memory_bytes(self) -> int:
        """The file and its decoded pixels."""
        reduction = 2 ** int(-math.log2(get_decoding_scale(self.size))) if self.is_jpeg else 1
        return self.file_bytes + 3 * math.prod(self.size) // reduction**2


def plan_chunks(photos: Iterable[PhotoHeader]) -> Iterator[list[Tile]]:
    """Yield the tiles of each chunk of consecutive photos."""
    chunks = constrained_batches(
        photos, MAX_CHUNK_BYTES, MAX_CHUNK_LENGTH, lambda photo: photo.memory_bytes, strict=False
    )
    for chunk in chunks:
        yield [
            tile for photo in chunk for tile in plan_pyramid_tiles(photo.photo_index, photo.size)
        ]


def build_tile_table(chunks: Iterable[list[Tile]]) -> pl.DataFrame:
    """Return the `TILES` rows of these chunks, with the canvases numbered throughout."""
    canvases = (
        (chunk_index, canvas)
        for chunk_index, tiles in enumerate(chunks)
        for canvas in stitch_tiles(tiles)
    )
    rows = [
        (
            chunk_index,
            canvas_index,
            cell_index,
            tile.photo_index,
            *tile.photo_size,
            *tile.region,
            tile.scale,
        )
        for canvas_index, (chunk_index, canvas) in enumerate(canvases)
        for cell_index, tile in enumerate(canvas.tiles)
    ]
    return pl.DataFrame(rows, TILES.schema, orient="row")


def parse_tile_table(tiles: pl.DataFrame) -> list[Tile]:
    rows = tiles.drop("chunk", "canvas", "cell").iter_rows()
    return [
        Tile(photo_index, (width, height), (left, top, right, bottom), scale)
        for photo_index, width, height, left, top, right, bottom, scale in rows
    ]
