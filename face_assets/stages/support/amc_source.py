"""AMC's real source, which goes through the first round's stages as a project within this one."""

from functools import partial
from pathlib import Path

import polars as pl

from face_assets.clustering.embedding_dataset import EmbeddingDataset
from face_assets.clustering.impostors import ImpostorStatistics
from face_assets.execution.stage import ProjectInput, Stage
from face_assets.label_cleaning.amc.domains import Domain
from face_assets.label_cleaning.real_source import build_real_source, sample_source_labels
from face_assets.schemas import EMBEDDINGS, parse_label
from face_assets.sources.file_lists import read_kept_sources
from face_assets.stages.alignment import FaceOutput
from face_assets.stages.support.assignments import AssignmentOutput
from face_assets.stages.support.embedding_output import EmbeddingOutput
from face_assets.stages.support.nested_project import run_nested_project
from face_assets.storage.file_index import list_labels
from face_assets.storage.project_store import ProjectStore, open_project_source
from face_assets.utils.hashing import hash_file

SOURCE_PROJECT_NAME = "amc_source"  # a directory under stages/


def read_cleaner_inputs(
    embeddings: EmbeddingOutput, faces: FaceOutput, merged: AssignmentOutput
) -> tuple[pl.DataFrame, EmbeddingDataset, ImpostorStatistics]:
    """Return the leading arguments of the label cleaning functions."""
    embedded = embeddings.all_faces
    assignments = merged.read_assignments().join(faces.read_columns("source"), "face_id")
    norms = [
        embeddings.read_table(EMBEDDINGS, shard, ["face_id", "norm"]) for shard in faces.shards
    ]
    assignments = assignments.join(pl.concat(norms), "face_id")
    return embedded.join_table(assignments), embedded.dataset, embedded.impostors


def select_real_source(first_merge: Stage[AssignmentOutput]) -> ProjectInput:
    """Return the input that passes a function to build the real source, if one is set."""
    return ProjectInput(partial(_get_source_builder, first_merge), _fingerprint_source)


def _get_source_builder(
    first_merge: Stage[AssignmentOutput], store: ProjectStore, _shard: str
) -> object:
    return partial(_build_source_domain, store, first_merge)


def _fingerprint_source(store: ProjectStore, _shard: str) -> object:
    settings = store.settings.amc
    if not settings.source:
        return None
    files = _list_source_files(store).drop("path").rows()
    return files, hash_file(store.layout.root / settings.kept)


def _list_source_files(store: ProjectStore) -> pl.DataFrame:
    """Return the files of as many of the source's labels as AMC learns from."""
    settings = store.settings
    listing = open_project_source(store.layout, Path(settings.amc.source), settings).list_files()
    labels = sample_source_labels(list_labels(listing), settings.amc)
    return listing.filter(parse_label().is_in(labels.implode()))


def _build_source_domain(
    store: ProjectStore, first_merge: Stage[AssignmentOutput]
) -> Domain | None:
    settings = store.settings.amc
    if not settings.source:
        return None
    listing = _list_source_files(store)
    kept_sources = read_kept_sources(store.layout.root / settings.kept, listing["source"])
    changes = {"photos": str(store.layout.root / settings.source)}
    cache = run_nested_project(store, SOURCE_PROJECT_NAME, first_merge, changes, listing)
    faces, embeddings, impostors = read_cleaner_inputs(
        cache.open_output(first_merge.get_input_stage("embeddings")),
        cache.open_output(first_merge.get_input_stage("faces")),
        cache.open_output(first_merge),
    )
    return build_real_source(
        faces.with_columns(parse_label()),
        embeddings,
        impostors,
        settings,
        labels=list_labels(listing),
        kept_sources=kept_sources,
    )
