"""The calls that need a network. They run in a process that exits when idle, to free its memory."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl
from joblib.externals.loky import get_reusable_executor

from face_assets.execution.cache import StageCache
from face_assets.execution.compute import configure_compute
from face_assets.extraction.decoding.jpeg import decode_jpegs
from face_assets.extraction.embedding import Recogniser
from face_assets.operations import face_search
from face_assets.operations.embeddings import open_final_embeddings
from face_assets.pipeline import FACES
from face_assets.stages.support.model_loading import compile_model
from face_assets.storage.project_store import ProjectStore
from face_assets.utils.arrays import FloatArray

IDLE_TIMEOUT_SECONDS = 60


def call_in_worker[Result](function: Callable[..., Result], *arguments: object) -> Result:
    executor = get_reusable_executor(max_workers=1, timeout=IDLE_TIMEOUT_SECONDS)
    return executor.submit(function, *arguments).result()


def search_faces(root: Path, photo: bytes, top_k: int) -> pl.DataFrame:
    return face_search.search_faces(ProjectStore(root), photo, top_k)


def embed_faces(root: Path, faces: pl.DataFrame) -> tuple[list[str], FloatArray]:
    """Return the ids and the final model's embeddings of a table of `shard` and `face_id`."""
    store = ProjectStore(root)
    _, model_file = open_final_embeddings(store)
    face_ids: list[str] = []
    embeddings = []
    with configure_compute(store.settings.device):
        recogniser = compile_model(Recogniser, model_file, store.settings.precision)
        for batch in StageCache(store).open_output(FACES).read_crops_across_shards(faces):
            face_ids += batch["face_id"].to_list()
            embeddings.append(recogniser.embed_crops(decode_jpegs(batch["jpeg"].to_list())))
    return face_ids, np.concatenate(embeddings)
