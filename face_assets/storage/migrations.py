"""Migration of a project from the first revision of its files. Every step is idempotent."""

import os
import stat
from contextlib import suppress

import polars as pl

from face_assets.errors import DamagedFileError
from face_assets.schemas import BOX_COLUMNS, parse_face_number
from face_assets.storage.atomic import PRIVATE_MODE, recover_interrupted_write, remove_path
from face_assets.storage.face_registry import compute_box_area
from face_assets.storage.layout import ProjectLayout
from face_assets.storage.project_store import ProjectStore
from face_assets.storage.tables import read_table


def migrate_project(store: ProjectStore) -> None:
    """Create, recover and migrate the project's files. The caller holds the project lock."""
    layout = store.layout
    store.create_directories()
    recover_interrupted_write(layout.dataset_directory)
    is_migrated = layout.migration_marker_path.exists()
    if not is_migrated:
        if layout.file_index_path.exists():  # a new project has neither a marker nor an index
            layout.legacy_event_log_marker_path.touch()
            _recover_legacy_dataset_write(layout)
        _restrict_default_modes(layout)
        if store.forgotten.read_photo_hashes():
            store.forgotten.begin_erasure()
    if not layout.face_registry_path.exists() and layout.manifest_path.exists():
        with suppress(DamagedFileError):
            faces = read_table(layout.manifest_path).drop_nulls("face_id")
            if not is_migrated:
                faces = _restore_boxes(layout, faces)
            store.face_registry.write_faces(faces)
    layout.migration_marker_path.touch()


def _recover_legacy_dataset_write(layout: ProjectLayout) -> None:
    """Like `recover_interrupted_write`, for the first revision's temporary names."""
    backup = layout.root / ".dataset.old"
    if backup.exists() and not layout.dataset_directory.exists():
        backup.rename(layout.dataset_directory)
    remove_path(backup)
    remove_path(layout.root / ".dataset.partial")


def _restrict_default_modes(layout: ProjectLayout) -> None:
    """Make the project's directories private, except those whose mode the user has changed."""
    umask = os.umask(0o077)  # the umask can be read only by setting it
    os.umask(umask)
    default_mode = 0o777 & ~umask
    for directory in layout.list_owned_directories():
        with suppress(FileNotFoundError, PermissionError):
            if stat.S_IMODE(directory.stat().st_mode) == default_mode:
                directory.chmod(PRIVATE_MODE)


def _restore_boxes(layout: ProjectLayout, faces: pl.DataFrame) -> pl.DataFrame:
    """Give each face id of the first revision the box that its crop shows.

    That revision numbered a photo's faces by descending area. A rerun kept each id with its crop,
    but sorted the boxes by score. The manifest's boxes are clipped, so the stage's give the area.
    """
    area_tables = [faces.select("face_id", area=compute_box_area())]
    for path in layout.stages_directory.glob("aligned_faces/shard_*/faces.parquet"):
        with suppress(DamagedFileError):
            area_tables.append(read_table(path).select("face_id", area=compute_box_area()))
    areas = pl.concat(area_tables).unique("face_id", keep="last")
    faces = faces.join(areas, "face_id").sort("source", parse_face_number())

    boxes = pl.col(BOX_COLUMNS)
    boxes_by_area = boxes.sort_by("area", descending=True).over("source")
    score_change = pl.col("detector_score").diff().fill_null(0)
    is_sorted_by_score = (score_change <= 0).all().over("source")
    return faces.with_columns(pl.when(is_sorted_by_score).then(boxes_by_area).otherwise(boxes))
