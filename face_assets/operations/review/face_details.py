"""A face's crop, its original photo and its history. Only a row of the manifest leads to a file."""

import hashlib
from contextlib import suppress
from pathlib import Path

import cv2
import polars as pl

from face_assets.errors import InputError, OutdatedOutputError
from face_assets.extraction.decoding.jpeg import encode_jpeg
from face_assets.extraction.decoding.photos import open_photo
from face_assets.operations.explanation import explain_photo
from face_assets.operations.review.browsing import Document, describe_face
from face_assets.operations.review.edited_dataset import EditedDataset
from face_assets.operations.review.model_worker import call_in_worker
from face_assets.pipeline import CANVASES, FACES
from face_assets.publishing.published_crops import read_published_crop
from face_assets.schemas import BOX_COLUMNS, DROP_REASON_DESCRIPTIONS, PHOTOS
from face_assets.storage.project_store import ProjectStore

MAX_PHOTO_SIDE = 1600  # pixels
MAX_IN_PROCESS_ROW_COUNT = 200_000  # `explain` scans the manifest and the file index
DETAIL_COLUMNS = [*BOX_COLUMNS, "source", "photo_width", "photo_height", "duplicate_of"]


def read_face_details(dataset: EditedDataset, face: int) -> Document:
    columns = [*DETAIL_COLUMNS, "claimed_name", "quality", "yaw"]
    row = dataset.table.read_rows([face], columns).fill_nan(None).row(0, named=True)
    document = row | describe_face(dataset, face)
    return document | {"drop_description": DROP_REASON_DESCRIPTIONS.get(document["dropped"])}


def read_crop(dataset: EditedDataset, face: int) -> bytes:
    if crop := dataset.table.read_value(face, "crop"):
        with suppress(OSError):  # a run has just replaced the dataset
            return read_published_crop(dataset.store.layout.dataset_directory, crop)
    shard, face_id = dataset.table.read_value(face, "shard"), dataset.table.get_face_id(face)
    faces = dataset.stage_cache.open_output(FACES)
    for batch in faces.read_crops(shard, pl.Series([face_id])):
        return batch["jpeg"][0]
    raise OutdatedOutputError(f"The crop of {face_id} is gone: its photo was changed or removed.")


def read_original(dataset: EditedDataset, face: int) -> bytes:
    """Return the upright photo as a JPEG, which any browser shows and which has no metadata."""
    source, shard, sha256, _ = dataset.table.read_rows([face], ["source", "shard", "sha256"]).row(0)
    canvases = dataset.stage_cache.open_output(CANVASES)
    paths = canvases.read_table(PHOTOS, shard, ["source", "path"]).filter(source=source)["path"]
    try:
        content = dataset.store.source.read_file(paths[0]) if len(paths) else b""
    except OSError as error:
        raise InputError(f"{source} cannot be read: {error.strerror or error}.") from error
    if hashlib.sha256(content).hexdigest() != sha256:
        raise OutdatedOutputError(f"{source} has changed since the dataset was made.")
    photo = open_photo(content)
    scale = min(1, MAX_PHOTO_SIDE / max(photo.size))
    size = [max(1, round(side * scale)) for side in photo.size]
    return encode_jpeg(cv2.resize(photo.decode_pixels(scale), size, interpolation=cv2.INTER_AREA))


def explain_face(dataset: EditedDataset, face: int) -> list[Document]:
    source, face_id, _ = dataset.table.read_rows([face], ["source", "face_id"]).row(0)
    root = dataset.store.layout.root
    if len(dataset.table) > MAX_IN_PROCESS_ROW_COUNT:
        lines = call_in_worker(_explain_source, root, source)
    else:
        lines = _explain_source(root, source)
    return lines.filter(pl.col("face_id").fill_null(face_id) == face_id).to_dicts()


def _explain_source(root: Path, source: str) -> pl.DataFrame:
    return explain_photo(ProjectStore(root), source)
