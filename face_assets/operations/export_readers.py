"""Reading the images and embeddings of an export, in any order and in bounded memory."""

import os
import pickle
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import groupby
from operator import itemgetter
from pathlib import PurePosixPath
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import polars as pl
from more_itertools import flatten

from face_assets.errors import InputError, OutdatedOutputError
from face_assets.execution.cache import StageCache
from face_assets.extraction.decoding.jpeg import strip_metadata
from face_assets.operations.embeddings import open_final_embeddings
from face_assets.pipeline import FACES
from face_assets.publishing.exports.options import ExportOptions
from face_assets.publishing.exports.selection import EmbeddingReader, ExportImage, ImageReader
from face_assets.publishing.exports.warping import warp_crops
from face_assets.publishing.published_crops import CACHED_INDEX_COUNT, read_published_crop
from face_assets.schemas import EMBEDDINGS
from face_assets.storage.damage import report_damaged_output
from face_assets.storage.project_store import ProjectStore
from face_assets.utils.arrays import FloatArray
from face_assets.utils.progress import track_progress
from face_assets.utils.threads import map_in_threads

MAX_SUFFIX_LENGTH = 9

type FaceRow = dict[str, Any]


def read_images(
    store: ProjectStore, options: ExportOptions, faces: pl.DataFrame
) -> Iterable[ExportImage]:
    """Yield the image of each of `faces`. Crops of the dataset are in the order of `faces`."""
    if options.originals:
        return _read_originals(store, faces)
    if options.needs_warping:
        return _spool_images(store, faces, partial(_warp_originals, store, options))
    if options.is_intermediate_stage:
        return _read_stored_crops(store, faces)
    if store.settings.crop_layout == "shards" and faces["shard"].n_unique() > CACHED_INDEX_COUNT:
        return _spool_images(
            store, faces, lambda rows: _read_published_crops(store, rows.sort("crop"))
        )
    return _read_published_crops(store, faces)


@contextmanager
def open_embeddings(
    store: ProjectStore, faces: pl.LazyFrame
) -> Iterator[tuple[pl.LazyFrame, EmbeddingReader]]:
    """Yield `faces` with `embedding_index`, and a function that reads a row's embedding."""
    output, _ = open_final_embeddings(store)
    with TemporaryFile(dir=store.layout.stages_directory) as file:
        for shard in output.shards:
            embeddings = output.read_embeddings(shard).astype(np.float32)
            file.write(embeddings.tobytes())
        file.flush()
        row_bytes = embeddings.shape[1] * embeddings.itemsize
        paths = [output.get_table_path(EMBEDDINGS, shard) for shard in output.shards]
        indices = pl.scan_parquet(paths, glob=False, row_index_name="embedding_index")
        faces = faces.join(indices.select("face_id", "embedding_index"), "face_id", "left")

        def read_embedding(face: FaceRow) -> FloatArray:
            if face["embedding_index"] is None:  # a correction kept an unusable face
                return np.full(embeddings.shape[1], np.nan, np.float32)
            offset = face["embedding_index"] * row_bytes
            return np.frombuffer(os.pread(file.fileno(), row_bytes, offset), np.float32)

        yield faces, read_embedding


def _read_published_crops(store: ProjectStore, faces: pl.DataFrame) -> Iterator[ExportImage]:
    directory = store.layout.dataset_directory
    for face in faces.iter_rows(named=True):
        with report_damaged_output(directory / face["crop"]):
            content = read_published_crop(directory, face["crop"])
        yield ExportImage(face, face["crop"].rpartition("/")[2], strip_metadata(content))


def _read_stored_crops(store: ProjectStore, faces: pl.DataFrame) -> Iterator[ExportImage]:
    face_output = StageCache(store).open_output(FACES)
    for (shard,), shard_faces in faces.group_by("shard"):
        for crops in face_output.read_crops(shard, shard_faces["face_id"]):
            for face in crops.join(shard_faces, "face_id").iter_rows(named=True):
                yield ExportImage(face, f"{face['face_id']}.{face['suffix']}", face["jpeg"])


def _read_originals(store: ProjectStore, faces: pl.DataFrame) -> Iterator[ExportImage]:
    """Yield each face's photo byte for byte, so a group photo appears once for each person."""

    def name_copies(content: bytes, photo_faces: list[FaceRow]) -> list[ExportImage]:
        suffix = PurePosixPath(photo_faces[0]["source"]).suffix[:MAX_SUFFIX_LENGTH]
        if not suffix or suffix[1:].isdigit():  # a record, or a frame's fraction of a second
            suffix = ".jpg"
        return [ExportImage(face, face["face_id"] + suffix, content) for face in photo_faces]

    return _map_photos(name_copies, store, faces)


def _warp_originals(
    store: ProjectStore, options: ExportOptions, faces: pl.DataFrame
) -> Iterator[ExportImage]:
    def warp_photo(content: bytes, photo_faces: list[FaceRow]) -> list[ExportImage]:
        landmarks = np.array([face["landmarks"] for face in photo_faces])
        crops = warp_crops(content, landmarks, options.crop_size, options.margin)
        pairs = zip(photo_faces, crops, strict=True)
        return [ExportImage(face, f"{face['face_id']}.jpg", crop) for face, crop in pairs]

    return _map_photos(warp_photo, store, faces)


def _map_photos(
    function: Callable[[bytes, list[FaceRow]], list[ExportImage]],
    store: ProjectStore,
    faces: pl.DataFrame,
) -> Iterator[ExportImage]:
    """Apply `function` to each photo and its faces, in the order in which containers store them."""

    def map_photo(photo_faces: list[FaceRow]) -> list[ExportImage]:
        face = photo_faces[0]
        try:
            content = store.source.read_file(face["path"]) if face["path"] is not None else b""
        except OSError as error:
            raise InputError(
                f"The export needs the photo {face['source']}: {error.strerror or error}."
            ) from error
        if not content or store.source.hash_content(face["path"], content) != face["sha256"]:
            raise OutdatedOutputError(
                f"{face['source']} has changed: run `face-assets clean` first."
            )
        return function(content, photo_faces)

    files = pl.scan_parquet(store.file_index.path, glob=False).select("source", "path")
    paths = (
        files.filter(pl.col("source").is_in(faces["source"].implode())).unique("source").collect()
    )
    faces = faces.join(paths, "source", "left").sort("path")
    rows = faces.iter_rows(named=True)
    groups = (list(group) for _, group in groupby(rows, itemgetter("source")))
    with store.source.prefetch_files(
        faces["path"].drop_nulls().unique(maintain_order=True).to_list()
    ):
        yield from flatten(map_in_threads(map_photo, groups))


def _spool_images(
    store: ProjectStore, faces: pl.DataFrame, read_unordered_images: ImageReader
) -> Iterator[ExportImage]:
    """Yield the images in the order of `faces`, through a temporary file that has no name."""
    offsets = np.empty(len(faces), np.int64)
    images = read_unordered_images(faces.with_row_index("spool_index"))
    with TemporaryFile(dir=store.layout.stages_directory) as file:
        for image in track_progress(images, "read", len(faces), " faces"):
            offsets[image.face["spool_index"]] = file.tell()
            pickle.dump((image.file_name, image.data), file)
        for face, offset in zip(faces.iter_rows(named=True), offsets, strict=True):
            file.seek(int(offset))
            yield ExportImage(face, *pickle.load(file))
