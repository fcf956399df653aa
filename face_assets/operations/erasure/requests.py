"""Forgetting a person or a photo. The caller holds the lock on the whole project."""

from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

from polars import col

from face_assets.errors import FaceAssetsError, ProjectError
from face_assets.execution.compute import configure_compute
from face_assets.operations.erasure.completion import complete_erasure
from face_assets.operations.erasure.selection import Selection, select_identity, select_photo
from face_assets.operations.run_preparation import find_outdated_work
from face_assets.operations.upgrade.adoption import adopt_released_outputs
from face_assets.publishing.exports.registry import read_export_registry
from face_assets.schemas import match_face_keys
from face_assets.stages.support.model_loading import load_bundle
from face_assets.storage.migrations import migrate_project
from face_assets.storage.project_store import ProjectStore


@dataclass(frozen=True)
class ErasureResult:
    photo_count: int
    was_already_forgotten: bool
    similar_identities: tuple[str, ...]  # that may be the same person, and were left
    affected_exports: dict[str, int]  # the number of forgotten faces, by destination
    was_up_to_date: bool  # if not, clustering the other faces again may need the originals

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def forget_photo(store: ProjectStore, photo: str) -> ErasureResult:
    _prepare_project(store)
    return _erase_selection(store, select_photo(store, photo))


def forget_identity(store: ProjectStore, identity: str, keep_template: bool) -> ErasureResult:
    _prepare_project(store)
    if _is_forgotten(store, identity):
        return _erase_selection(store, Selection(photo_hashes=set(), names=set()))
    with configure_compute(store.settings.device):
        selection = select_identity(store, identity)
    if keep_template:
        if selection.template is None:
            raise ProjectError(f"--keep-template needs crops of {identity}, and none are left.")
        store.forgotten.add_template(selection.template, load_bundle(store).recogniser.digest)
    return _erase_selection(store, selection)


def _prepare_project(store: ProjectStore) -> None:
    migrate_project(store)
    adopt_released_outputs(store)


def _is_forgotten(store: ProjectStore, identity: str) -> bool:
    """A correction may have given the name to somebody else since."""
    is_remaining = ~col("sha256").is_in(store.forgotten.read_photo_hashes())
    faces = store.face_registry.read_faces(is_remaining & (col("identity") == identity))
    return faces.is_empty() and store.forgotten.contains_names([identity])[0]


def _is_up_to_date(store: ProjectStore) -> bool:
    with suppress(FaceAssetsError, OSError):
        return bool(store.file_index.shards) and not find_outdated_work(store)
    return False


def _erase_selection(store: ProjectStore, selection: Selection) -> ErasureResult:
    was_up_to_date = _is_up_to_date(store)
    # From here on any later command completes the erasure, should this one be killed.
    store.forgotten.begin_erasure()
    store.forgotten.add_names(selection.names)
    store.forgotten.add_photo_hashes(selection.photo_hashes)
    complete_erasure(store)

    is_forgotten = match_face_keys("key", list(selection.photo_hashes))
    exported_faces = read_export_registry(store.layout.export_registry_directory, is_forgotten)
    return ErasureResult(
        photo_count=len(selection.photo_hashes),
        was_already_forgotten=not selection.photo_hashes,
        similar_identities=selection.similar_identities,
        affected_exports=dict(exported_faces.group_by("to", maintain_order=True).len().rows()),
        was_up_to_date=was_up_to_date,
    )
