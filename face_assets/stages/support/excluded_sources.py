"""The sources that `exclude` names: their faces, and the removal of their people."""

from collections.abc import Callable, Collection
from functools import partial
from weakref import WeakKeyDictionary

import polars as pl
from polars import col

from face_assets.errors import InputError
from face_assets.execution.stage import ProjectInput, Stage
from face_assets.execution.task import Task
from face_assets.label_cleaning.exclusion import (
    ClusteredFaces,
    drop_excluded_faces,
    find_excluded_faces,
)
from face_assets.label_cleaning.result import CleaningResult
from face_assets.schemas import EXCLUSIONS
from face_assets.sources.combined import combine_sources, list_source_prefixes, parse_source_name
from face_assets.stages.alignment import FaceOutput
from face_assets.stages.support.assignments import AssignmentOutput
from face_assets.stages.support.embedding_output import EmbeddingOutput
from face_assets.stages.support.nested_project import locate_nested_project, run_nested_project
from face_assets.storage.file_index import FileIndex
from face_assets.storage.layout import ProjectLayout
from face_assets.storage.project_store import ProjectStore
from face_assets.utils.hashing import hash_value

EXCLUDED_PROJECT_NAME = "excluded"  # a directory under stages/
# A face that is too poor to train on still shows that its person is in the test set.
LENIENT_QUALITY = {"min_side": 0, "min_contrast": 0, "min_visible": 0, "min_sharpness": 0}

type ExcludedFaceLoader = Callable[[], ClusteredFaces]

_listings: WeakKeyDictionary[ProjectStore, pl.DataFrame] = WeakKeyDictionary()  # one a run


def select_excluded_faces(first_merge: Stage[AssignmentOutput]) -> ProjectInput:
    """Return the input that passes an `ExcludedFaceLoader`, or None if nothing is excluded."""
    return ProjectInput(partial(_get_loader, first_merge), _fingerprint_sources)


def exclude_people(
    task: Task,
    result: CleaningResult,
    faces: FaceOutput,
    stock_embeddings: EmbeddingOutput,
    load_excluded: ExcludedFaceLoader,
) -> CleaningResult:
    """Return `result` without the excluded people, and write the evidence.

    The stock model judges, so that the excluded sources are embedded only once.
    """
    candidates = _join_clusters(stock_embeddings, faces, result.assignments)
    impostors = stock_embeddings.all_faces.impostors
    exclusions = find_excluded_faces(candidates, load_excluded(), impostors)
    task.write_table(EXCLUSIONS, exclusions)
    return drop_excluded_faces(result, exclusions)


def hash_excluded_files(store: ProjectStore) -> str:
    """Unlike the fingerprint, this stays the same when the files are copied or touched."""
    return hash_value(_list_files(store)["source", "size"].write_json())


def read_excluded_listing(
    layout: ProjectLayout, source_names: Collection[str]
) -> pl.DataFrame | None:
    """Return the last run's listing, with which an unchanged container is not read again."""
    file_index = FileIndex(locate_nested_project(layout, EXCLUDED_PROJECT_NAME).file_index_path)
    return file_index.get_previous_listing(list_source_prefixes(source_names))


def _get_loader(
    first_merge: Stage[AssignmentOutput], store: ProjectStore, _shard: str
) -> ExcludedFaceLoader | None:
    return partial(_load_faces, store, first_merge) if store.excluded_sources else None


def _fingerprint_sources(store: ProjectStore, _shard: str) -> object:
    if not store.excluded_sources:
        return None
    listing_hash = hash_value(_list_files(store).drop("path").write_json())
    return list(store.excluded_sources), listing_hash, store.forgotten.read_photo_hashes()


def _list_files(store: ProjectStore) -> pl.DataFrame:
    if store not in _listings:
        previous = read_excluded_listing(store.layout, store.excluded_sources)
        source = combine_sources(store.excluded_sources)
        listing = source.list_files(previous)
        source.check_available()
        _listings[store] = listing
    return _listings[store]


def _load_faces(store: ProjectStore, first_merge: Stage[AssignmentOutput]) -> ClusteredFaces:
    sources = store.excluded_sources
    prefixes = list_source_prefixes(sources)
    changes = {
        "photos": [str(source.location) for source in sources.values()],
        "aligned": False,
        "quality": LENIENT_QUALITY,
    }
    cache = run_nested_project(
        store, EXCLUDED_PROJECT_NAME, first_merge, changes, _list_files(store), prefixes
    )
    faces, embeddings = _join_clusters(
        cache.open_output(first_merge.get_input_stage("embeddings")),
        cache.open_output(first_merge.get_input_stage("faces")),
        cache.open_output(first_merge).read_assignments(),
    )
    faces = faces.with_columns(parse_source_name(list(sources)))
    for name in sources.keys() - set(faces["source_name"].unique()):
        raise InputError(f"exclude: no face was found in {sources[name].location}.")
    if not prefixes:
        faces = faces.with_columns(source=col("source_name") + "/" + col("source"))
    return ClusteredFaces(faces, embeddings)


def _join_clusters(
    embeddings: EmbeddingOutput, faces: FaceOutput, assignments: pl.DataFrame
) -> ClusteredFaces:
    embedded = embeddings.all_faces
    table = assignments["face_id", "cluster"].join(faces.read_columns("source"), "face_id")
    return ClusteredFaces(embedded.join_table(table), embedded.dataset)
