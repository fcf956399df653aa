"""Finding the identities that a photo's faces resemble."""

from functools import lru_cache
from pathlib import Path

import numpy as np
import polars as pl

from face_assets.errors import InputError
from face_assets.execution.compute import configure_compute
from face_assets.extraction.cropping import extract_faces
from face_assets.extraction.decoding.jpeg import decode_jpegs
from face_assets.extraction.decoding.photos import InvalidPhotoError, open_photo
from face_assets.extraction.detection.boxes import clip_boxes
from face_assets.extraction.embedding import Recogniser, mirror_crops
from face_assets.extraction.pose import estimate_head_pose
from face_assets.models.constants import CROP_SIZE
from face_assets.operations.embeddings import open_final_embeddings
from face_assets.operations.search_index import compute_dataset_stamp, open_search_index
from face_assets.schemas import BOX_COLUMNS
from face_assets.sources.validation import require_file
from face_assets.stages.support.model_loading import compile_model, load_detector
from face_assets.stages.support.photo_reading import MAX_FILE_BYTES
from face_assets.storage.project_store import ProjectStore
from face_assets.utils.arrays import BoolArray, FloatArray, PixelArray, l2_normalize

MATCH_SCHEMA = pl.Schema(
    {"query_face": pl.Int64}
    | dict.fromkeys(BOX_COLUMNS, pl.Float32)
    | {"rank": pl.Int64, "identity": pl.String, "similarity": pl.Float32}
    | dict.fromkeys(("face_id", "source"), pl.String)
)


def search_faces(store: ProjectStore, photo: Path | bytes, top_k: int) -> pl.DataFrame:
    settings_json = store.settings.model_dump_json()
    searcher = _open_searcher(store.layout.root, compute_dataset_stamp(store), settings_json)
    return searcher.search_faces(photo, top_k)


@lru_cache(maxsize=1)
def _open_searcher(root: Path, stamp: str, _settings_json: str) -> "FaceSearcher":
    return FaceSearcher(ProjectStore(root), stamp)


class FaceSearcher:
    """Searches the dataset as it was when `stamp` was computed."""

    def __init__(self, store: ProjectStore, stamp: str) -> None:
        self._store = store
        embeddings, self._model_file = open_final_embeddings(store)
        self._index = open_search_index(store, embeddings, stamp)

    def search_faces(self, photo: Path | bytes, top_k: int) -> pl.DataFrame:
        """Return the `top_k` identities by centroid cosine for each face, largest face first.

        `face_id` and `source` are those of the identity's most similar face.
        """
        if top_k < 1:
            raise InputError(f"top_k={top_k}: it must be at least 1.")
        with configure_compute(self._store.settings.device):
            try:
                boxes, crops, is_profile = self._extract_crops(_read_photo(photo))
            except InvalidPhotoError as error:
                name = photo if isinstance(photo, Path) else "photo"
                raise InputError(f"{name} is not a readable photo: {error}.") from error
            queries = self._embed_crops(crops, is_profile) if len(crops) else np.zeros((0, 1))

        rows = []
        for query_index, (box, query) in enumerate(zip(boxes.tolist(), queries, strict=True)):
            query_columns = {"query_face": query_index} | dict(zip(BOX_COLUMNS, box, strict=True))
            for rank, match in enumerate(self._index.find_matches(query, top_k), 1):
                rows.append(query_columns | {"rank": rank} | match)
        return pl.DataFrame(rows, MATCH_SCHEMA)

    def _extract_crops(self, content: bytes) -> tuple[FloatArray, PixelArray, BoolArray]:
        """Return each face's box, its crop, and whether a clean would also embed it mirrored."""
        photo = open_photo(content)
        if self._store.is_aligned and photo.size == (CROP_SIZE, CROP_SIZE):
            crops = decode_jpegs([photo.encode_losslessly()[0]])
            return np.array([[0.0, 0, *photo.size]]), crops, np.zeros(1, bool)
        faces, crops = extract_faces(content, load_detector(self._store))
        boxes = clip_boxes(faces.boxes, np.tile(photo.size, (len(faces), 1)))
        yaws = estimate_head_pose(faces.landmarks)[:, 0]
        return boxes, crops, abs(yaws) >= self._store.settings.mirror_yaw

    def _embed_crops(self, crops: PixelArray, is_profile: BoolArray) -> FloatArray:
        recogniser = compile_model(Recogniser, self._model_file, self._store.settings.precision)
        embeddings = recogniser.embed_crops(crops)
        if is_profile.any():
            embeddings[is_profile] += recogniser.embed_crops(mirror_crops(crops[is_profile]))
        return l2_normalize(embeddings)


def _read_photo(photo: Path | bytes) -> bytes:
    if isinstance(photo, bytes):
        return photo
    require_file(photo, "a photo")
    if (byte_count := photo.stat().st_size) > MAX_FILE_BYTES:
        raise InputError(f"{photo} has {byte_count:,} bytes, over the limit of {MAX_FILE_BYTES:,}.")
    return photo.read_bytes()
