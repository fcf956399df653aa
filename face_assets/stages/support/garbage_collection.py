"""Removing the outputs that the dataset no longer depends on, and what killed runs have left."""

from typing import Any

from face_assets.execution.cache import StageCache
from face_assets.execution.stage import Stage
from face_assets.stages.support.amc_source import SOURCE_PROJECT_NAME
from face_assets.stages.support.excluded_sources import EXCLUDED_PROJECT_NAME
from face_assets.storage.atomic import (
    recover_interrupted_write,
    remove_path,
    remove_temporary_files,
)
from face_assets.storage.project_store import ARCHIVE_CACHE_NAME

# Directories under stages/ that exist only for some settings, and may hold any photo's faces.
AUXILIARY_DIRECTORIES = (
    SOURCE_PROJECT_NAME,
    EXCLUDED_PROJECT_NAME,
    "identity_index",
    "training",
    "verification_set",
    ARCHIVE_CACHE_NAME,
)


def collect_garbage(cache: StageCache, dataset: Stage[Any]) -> None:
    layout = cache.store.layout
    root = layout.stages_directory
    used_directories = {root / stage.key for stage in dataset.lineage if cache.is_enabled(stage)}
    amc_settings = cache.store.settings.amc
    if amc_settings.source and not amc_settings.cleaner:
        used_directories.add(root / SOURCE_PROJECT_NAME)
    if cache.store.excluded_sources:
        used_directories.add(root / EXCLUDED_PROJECT_NAME)
    used_rounds = {directory.parent for directory in used_directories}

    optional_directories = {root / name for name in AUXILIARY_DIRECTORIES}
    optional_directories.update(root.glob("round_*/*/"), root.glob("round_*/"))
    for directory in optional_directories - used_directories - used_rounds:
        remove_path(directory)
    for directory in (*used_directories, layout.registries_directory):
        remove_temporary_files(directory)
    recover_interrupted_write(layout.dataset_directory)
