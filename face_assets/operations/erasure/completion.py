"""Erasing every recorded photo from every file. It is repeated until it has once succeeded."""

import polars as pl
from polars import col

from face_assets.operations.erasure.stage_outputs import erase_from_stages
from face_assets.publishing.erasure import erase_photos
from face_assets.publishing.exports.registry import remove_unfinished_export
from face_assets.storage.atomic import remove_temporary_files, write_atomically
from face_assets.storage.forgotten_registry import hash_name
from face_assets.storage.project_store import ProjectStore


def complete_erasure(store: ProjectStore) -> None:
    """The caller holds the lock on the whole project."""
    if not store.forgotten.is_erasure_pending:
        return
    layout = store.layout
    photo_hashes = store.forgotten.read_photo_hashes()
    name_hashes = set(store.forgotten.read_name_hashes())
    is_forgotten = col("sha256").is_in(photo_hashes)
    remove_unfinished_export(layout.export_registry_directory)
    remove_temporary_files(store.forgotten.directory)
    erase_from_stages(layout.stages_directory, photo_hashes)

    digest_paths = layout.stages_directory.glob("round_*/retrained_model/all/sha256.txt")
    erase_photos(
        layout.dataset_directory,
        photo_hashes,
        face_ids=store.face_registry.read_faces(is_forgotten)["face_id"],
        is_name_forgotten=lambda name: hash_name(name) in name_hashes,
        surviving_model_digests=[path.read_text() for path in digest_paths],
    )
    if store.face_registry.path.exists():
        faces = pl.scan_parquet(store.face_registry.path, glob=False)
        with write_atomically(store.face_registry.path) as partial_path:
            faces.filter(~is_forgotten).sink_parquet(partial_path)
    store.forgotten.end_erasure()
