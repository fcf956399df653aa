"""A project within this one, which takes other photos through the first round's stages."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl
import tomlkit

from face_assets.execution.cache import StageCache
from face_assets.execution.scheduler import Scheduler
from face_assets.execution.stage import Stage
from face_assets.models.constants import BUNDLE_NAMES
from face_assets.storage.atomic import remove_path
from face_assets.storage.layout import ProjectLayout
from face_assets.storage.project_store import ProjectStore

UNINHERITED_SETTINGS = {"amc", "verification", "exclude", "labels"}


def locate_nested_project(layout: ProjectLayout, name: str) -> ProjectLayout:
    return ProjectLayout(layout.stages_directory / name)


def run_nested_project(
    store: ProjectStore,
    name: str,
    stage: Stage[Any],
    changes: Mapping[str, object],
    listing: pl.DataFrame,
    source_prefixes: Sequence[str] = (),
) -> StageCache:
    """Bring `stage` up to date for the files of `listing`, without the forgotten photos.

    Args:
        name: The project's directory under stages/, which `forget` must remove.
        changes: The top-level settings that differ from those of `store`, including `photos`.
    """
    settings = store.settings
    values = settings.model_dump(mode="json", exclude=UNINHERITED_SETTINGS)
    values |= {"rounds": 1, **changes}
    if settings.models not in BUNDLE_NAMES:
        values["models"] = str(store.layout.root / Path(settings.models).expanduser())
    layout = locate_nested_project(store.layout, name)
    layout.root.mkdir(exist_ok=True)
    layout.settings_path.write_text(tomlkit.dumps(values), "utf-8")

    nested_store = ProjectStore(layout.root)
    nested_store.file_index.register_listing(listing, settings.shard_size, source_prefixes)
    remove_path(nested_store.forgotten.directory)
    nested_store.forgotten.add_photo_hashes(store.forgotten.read_photo_hashes())
    cache = StageCache(nested_store)
    Scheduler(cache).run_with_upstream(stage, nested_store.file_index.shards)
    return cache
