"""The index of the published identities, which the first search after a change builds."""

import uuid
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
import pyarrow as pa
from polars import col

from face_assets.clustering.identity_index import IdentityIndex, write_identity_index
from face_assets.stages.support.embedding_output import EmbeddingOutput
from face_assets.storage.atomic import remove_path
from face_assets.storage.damage import PARSE_ERRORS
from face_assets.storage.project_store import ProjectStore
from face_assets.utils.arrays import FloatArray
from face_assets.utils.hashing import hash_value

INDEX_DIRECTORY_NAME = "identity_index"  # under stages/. `forget` and each publication remove it
INDEX_VERSION = 1
FACES_FILE_NAME = "faces.arrow"
FACE_COLUMNS = ["identity", "face_id", "source"]


class SearchIndex:
    """An `IdentityIndex`, and the manifest's names for its faces."""

    def __init__(self, directory: Path) -> None:
        self._identities = IdentityIndex(directory)
        self._faces = pa.ipc.open_file(pa.memory_map(str(directory / FACES_FILE_NAME))).read_all()

    def find_matches(self, embedding: FloatArray, top_k: int) -> list[dict[str, object]]:
        """Return each identity's `similarity`, and `FACE_COLUMNS` of its most similar face."""
        return [
            self._faces.slice(match.face_row, 1).to_pylist()[0] | {"similarity": match.similarity}
            for match in self._identities.find_identities(embedding, top_k)
        ]


def compute_dataset_stamp(store: ProjectStore) -> str:
    """Return a hash that every publication and every `forget` changes, without reading a file."""
    paths = [store.layout.manifest_path, *sorted(store.forgotten.directory.glob("[!.]*"))]
    states = []
    for path in paths:
        with suppress(FileNotFoundError):
            status = path.stat()
            states.append((path.name, status.st_size, status.st_mtime_ns))
    return hash_value([INDEX_VERSION, states])


def open_search_index(store: ProjectStore, embeddings: EmbeddingOutput, stamp: str) -> SearchIndex:
    """Open the index of the dataset with this stamp, and build it if it is missing or damaged."""
    directory = store.layout.stages_directory / INDEX_DIRECTORY_NAME / stamp
    with suppress(OSError, *PARSE_ERRORS):
        return SearchIndex(directory)
    if not store.forgotten.is_erasure_pending:
        with suppress(OSError):  # a read-only project, or another process removed the files
            return _store_index(store, embeddings, directory)
    with TemporaryDirectory() as temporary_directory:
        return _build_index(store, embeddings, Path(temporary_directory))


def _store_index(store: ProjectStore, embeddings: EmbeddingOutput, directory: Path) -> SearchIndex:
    """A search holds no lock, so it discards its index if the dataset has changed meanwhile."""
    temporary_name = f".{INDEX_DIRECTORY_NAME}.{uuid.uuid4().hex}.partial"
    temporary_directory = store.layout.stages_directory / temporary_name
    (temporary_directory / directory.name).mkdir(parents=True)
    try:
        index = _build_index(store, embeddings, temporary_directory / directory.name)
        with suppress(OSError):  # another search has stored its index
            remove_path(directory.parent)
            temporary_directory.rename(directory.parent)
        if compute_dataset_stamp(store) != directory.name:
            remove_path(directory.parent)
        return index
    finally:
        remove_path(temporary_directory)


def _build_index(store: ProjectStore, embeddings: EmbeddingOutput, directory: Path) -> SearchIndex:
    embedded = embeddings.all_faces
    faces = embedded.join_table(store.read_manifest(FACE_COLUMNS, col("identity").is_not_null()))
    is_kept = faces["identity"].is_not_null()
    faces = faces.filter(is_kept).select(FACE_COLUMNS)
    identity_indices = faces["identity"].rank("dense").cast(pl.Int64).to_numpy() - 1
    dataset = embedded.dataset.select_faces(is_kept.to_numpy())
    write_identity_index(directory, dataset, identity_indices, embedded.impostors)
    faces.write_ipc(directory / FACES_FILE_NAME, compat_level=pl.CompatLevel.oldest())
    return SearchIndex(directory)
