"""Exporting the dataset's faces, or any stage's, as crops or as original photos."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
from polars import col

from face_assets.errors import InputError, OutdatedOutputError
from face_assets.execution.cache import StageCache
from face_assets.execution.stage import Stage
from face_assets.operations.export_readers import open_embeddings, read_images
from face_assets.operations.ingestion import prepare_locked_project
from face_assets.operations.stage_faces import read_face_groups
from face_assets.pipeline import CANVASES, FACES, build_pipeline
from face_assets.publishing.exports.destinations import check_destination
from face_assets.publishing.exports.options import ExportOptions
from face_assets.publishing.exports.splits import map_face_keys_to_identities
from face_assets.publishing.exports.writer import ExportResult, write_export
from face_assets.publishing.run_record import read_run_record
from face_assets.sources.combined import contains_location, parse_source_name
from face_assets.storage.locks import lock_project
from face_assets.storage.project_store import ProjectStore
from face_assets.utils.locations import Location, parse_location
from face_assets.utils.memory import resolve_memory_limit


def export_dataset(
    root: Path, destination: Location, *, export_format: str, **options: Any
) -> ExportResult:
    """`options` are the other fields of `ExportOptions`."""
    export_options = ExportOptions(export_format, **options)
    destination = parse_location(destination)
    if isinstance(destination, Path):
        destination = destination.resolve()
    _check_outside_project(ProjectStore(root), destination)
    check_destination(destination)
    with lock_project(root), ExitStack() as stack:
        store = ProjectStore(root)
        prepare_locked_project(store)
        extra_columns = ["landmarks"] if export_options.needs_warping else []
        if export_options.is_intermediate_stage:
            faces = _read_stage_faces(StageCache(store), export_options.stage, extra_columns)
        else:
            faces = _scan_dataset_faces(store, extra_columns)
        faces = faces.with_columns(parse_source_name(store.indexed_source_names))
        read_embedding = None
        if export_options.embeddings:
            faces, read_embedding = stack.enter_context(open_embeddings(store, faces))
        dataset_directory = store.layout.dataset_directory
        return write_export(
            faces,
            partial(read_images, store, export_options),
            map_face_keys_to_identities(store.face_registry.scan_faces()),
            export_options,
            store.layout.export_registry_directory,
            destination,
            read_run_record(dataset_directory) if dataset_directory.exists() else None,
            read_embedding,
            resolve_memory_limit(store.settings.memory_limit),
        )


def _check_outside_project(store: ProjectStore, destination: Location) -> None:
    """The next scan would read an export within a source, but it omits the project's directory."""
    layout = store.layout
    sources = [*store.sources.values(), *store.excluded_sources.values()]
    locations = [source.location for source in sources]
    if isinstance(destination, Path) and layout.contains_path(destination):
        locations = [each for each in locations if not contains_location(each, layout.root)]
    is_inside = any(contains_location(location, destination) for location in locations) or (
        isinstance(destination, Path)
        and any(map(destination.is_relative_to, layout.list_owned_paths()))
    )
    if is_inside:
        raise InputError(
            f"{destination} lies among the photos or the project's files: choose another --to."
        )


def _scan_dataset_faces(store: ProjectStore, extra_columns: list[str]) -> pl.LazyFrame:
    columns = ["face_id", "identity", "source", "sha256", "crop", "shard", *extra_columns]
    is_kept = col("identity").is_not_null()
    is_forgotten = col("sha256").is_in(store.forgotten.read_photo_hashes())
    if len(store.read_manifest(["sha256"], is_kept & is_forgotten)):
        raise OutdatedOutputError(
            "The dataset still holds forgotten photos: run `face-assets clean` first."
        )
    return pl.scan_parquet(store.layout.manifest_path, glob=False).filter(is_kept).select(columns)


def _read_stage_faces(cache: StageCache, stage_name: str, extra_columns: list[str]) -> pl.LazyFrame:
    stage = _find_stage(cache, stage_name)
    tables = []
    for shard in cache.store.file_index.shards:
        cache.get_current_record(stage, shard)  # raises if the output is outdated
        tables.append(read_face_groups(cache, stage, shard).rename({"group": "identity"}))
    faces = cache.open_output(FACES).read_columns("source", "sha256", "suffix", *extra_columns)
    return pl.concat(tables).join(faces, "face_id", maintain_order="left").lazy()


def _find_stage(cache: StageCache, stage_name: str) -> Stage[Any]:
    """A name without its round means the last round that took place."""
    assets = build_pipeline(cache.store.settings.rounds).assets
    stages = [stage for stage in assets if stage.is_partitioned and stage is not CANVASES]
    for stage in reversed(stages):
        if stage_name not in (stage.name, stage.key):
            continue
        if cache.open_output(stage).directory.exists() and cache.is_enabled(stage):
            return stage
    names = ", ".join(dict.fromkeys(stage.name for stage in stages))
    raise InputError(f"No stage {stage_name} has run. Stages with faces: {names}, dataset.")
