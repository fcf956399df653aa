"""Scanning: create or open a project, save its settings, and register its photos."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import polars as pl

from face_assets.config import (
    LABEL_MODES,
    LOCATION_LIST_SETTINGS,
    PATH_SETTINGS,
    Settings,
    apply_setting_changes,
    create_settings_document,
    normalize_setting_changes,
    parse_text_list,
    read_settings_document,
    validate_settings,
)
from face_assets.errors import FaceAssetsError, SettingsError
from face_assets.models.constants import BUNDLE_NAMES
from face_assets.operations.erasure.completion import complete_erasure
from face_assets.operations.listing import is_labeled_by_format, list_photos
from face_assets.operations.scan_validation import (
    check_inputs,
    check_options,
    check_project_directory,
    check_sources,
)
from face_assets.operations.upgrade.adoption import adopt_released_outputs
from face_assets.publishing.removal_limits import check_missing_photo_limit
from face_assets.sources.combined import combine_sources, list_source_prefixes
from face_assets.sources.factory import open_source
from face_assets.storage.atomic import PRIVATE_MODE, remove_path, write_atomically
from face_assets.storage.file_index import FileIndex, choose_shard_size
from face_assets.storage.layout import ProjectLayout
from face_assets.storage.locks import lock_project
from face_assets.storage.migrations import migrate_project
from face_assets.storage.project_store import ProjectStore, open_project_sources, parse_locations
from face_assets.utils.locations import Location

SETTING_NAMES_BY_OPTION = {"pairs": "verification.pairs", "images": "verification.images"}
# If a new project's first run fails, it keeps only these settings, which it needs in order to open.
INITIAL_SETTING_NAMES = ("photos", "models")


@contextmanager
def scan_project(
    root: Path,
    changes: Mapping[str, object],
    *,
    validate_schedule: Callable[[str], None],
    retrain: bool = False,
    allow_removal: bool = False,
) -> Iterator[ProjectStore]:
    """Yield the project, locked, with `changes` saved and its photos registered.

    Nothing is written until the settings, the photos and the models have been validated. If the
    caller's block raises an exception, the previous settings are restored.

    Args:
        changes: Settings by dotted name. With `photos`, a missing project is created.
        validate_schedule: Raises for an invalid cron expression. Called only for a changed one.
        retrain: Train a new model in the next run, even if few faces have changed.
        allow_removal: Let the next run remove a large part of the dataset.
    """
    layout = ProjectLayout(root)
    changes = normalize_setting_changes(changes.items())
    is_new_project = "photos" in changes and not layout.settings_path.exists()
    check_project_directory(layout, is_new_project)
    if is_new_project:
        document = create_settings_document()
        initial_changes = {name: changes[name] for name in INITIAL_SETTING_NAMES if name in changes}
        apply_setting_changes(document, initial_changes)
    else:
        document = read_settings_document(layout.settings_path)
    previous_text = document.as_string()
    previous_photos = document.get("photos")
    if "photos" in changes and isinstance(previous_photos, str | list):
        changes["photos"] = _keep_source_order(changes["photos"], previous_photos, layout.root)

    apply_setting_changes(document, changes)
    origin = "settings" if changes else layout.settings_path
    settings = validate_settings(Settings, document.unwrap(), origin)
    check_options(settings, changes, retrain)
    if "watch.schedule" in changes:
        validate_schedule(settings.watch.schedule)
    _complete_interrupted_erasure(root)
    check_sources(layout, settings)
    sources = open_project_sources(layout, settings.photos, settings)
    previous_listing = FileIndex(layout.file_index_path).get_previous_listing(
        list_source_prefixes(sources)
    )
    source = combine_sources(sources)
    listing = list_photos(source, previous_listing)
    if is_new_project and "labels" not in changes and is_labeled_by_format(source, listing):
        document["labels"] = "folders"
    check_inputs(layout, settings, listing)

    root.mkdir(PRIVATE_MODE, parents=True, exist_ok=True)
    with lock_project(root), _roll_back_on_error() as rollback_actions:
        rollback_actions.append(partial(_write_settings, layout.settings_path, previous_text))
        _write_settings(layout.settings_path, document.as_string())
        store = ProjectStore(root)
        prepare_locked_project(store)
        if allow_removal:
            layout.removal_permit_path.touch()
            rollback_actions.append(partial(remove_path, layout.removal_permit_path))
        file_index = store.file_index
        if previous_photos != document.get("photos") and len(file_index.files):
            previous_index = file_index.files, file_index.read_source_prefixes()
            rollback_actions.append(partial(file_index.write_files, *previous_index))
        register_photos(store, listing)
        if retrain:
            store.request_retraining()
        yield store


def resolve_setting_changes(
    settings: Mapping[str, object] | None, **options: object
) -> dict[str, str]:
    """Merge `settings` with the options that are not None, into changes by dotted name.

    Paths become absolute, so that the saved settings do not depend on the working directory.
    """
    requested_changes = list((settings or {}).items())
    for option, value in options.items():
        if value is not None:
            requested_changes.append((SETTING_NAMES_BY_OPTION.get(option, option), value))
    changes = normalize_setting_changes(requested_changes)
    for name in PATH_SETTINGS & changes.keys():
        if changes[name] and not _is_keyword(name, changes[name]):
            changes[name] = str(Path(changes[name]).expanduser().absolute())
    for name in LOCATION_LIST_SETTINGS & changes.keys():
        changes[name] = _format_locations(parse_locations(parse_text_list(changes[name]), Path()))
    if locations := parse_locations(parse_text_list(changes.get("photos", "")), Path()):
        sources = list(map(open_source, locations))
        if all(source.is_labeled for source in sources):
            changes.setdefault("labels", "folders")
        is_aligned = all(source.is_aligned for source in sources)
        if is_aligned and changes.get("aligned", "").lower() == "false":
            raise SettingsError(
                f"--no-aligned has no effect: {locations[0]} is read as aligned crops."
            )
    return changes


def prepare_locked_project(store: ProjectStore) -> None:
    """Migrate the project's files, and complete a `forget` that was interrupted."""
    migrate_project(store)
    complete_erasure(store)
    adopt_released_outputs(store)


def list_project_photos(store: ProjectStore) -> pl.DataFrame:
    """Return the listing of the project's sources, without reading unchanged archives again."""
    previous_listing = store.file_index.get_previous_listing(list_source_prefixes(store.sources))
    return list_photos(store.source, previous_listing)


def register_photos(store: ProjectStore, listing: pl.DataFrame) -> None:
    """Replace the file index with `listing`, unless that would remove much of the dataset."""
    check_missing_photo_limit(
        store.layout.manifest_path,
        store.file_index.files,
        listing,
        store.is_aligned,
        store.layout.removal_permit_path.exists(),
    )
    shard_size = store.settings.shard_size
    if "shard_size" not in store.settings.model_fields_set:
        shard_size = choose_shard_size(len(listing), shard_size)
    store.file_index.register_listing(listing, shard_size, list_source_prefixes(store.sources))


def _is_keyword(setting_name: str, text: str) -> bool:
    """A local directory of ONNX files takes precedence over a bundle of the same name."""
    if setting_name == "models":
        return text in BUNDLE_NAMES and not any(Path(text).glob("*.onnx"))
    return setting_name == "labels" and text in LABEL_MODES


def _format_locations(locations: list[Location]) -> str:
    return json.dumps(list(map(str, locations)), ensure_ascii=False)


def _keep_source_order(photos: str, saved_photos: str | list[str], root: Path) -> str:
    """Return `photos` with the saved sources first, since their order decides names and ids."""
    locations = parse_locations(parse_text_list(photos), root)
    saved_locations = parse_locations(saved_photos, root)
    return _format_locations(sorted(locations, key=[*saved_locations, *locations].index))


def _complete_interrupted_erasure(root: Path) -> None:
    """This precedes the listing, which fails if the user has since deleted the photos."""
    with suppress(FaceAssetsError):  # a new project, or invalid settings that the scan replaces
        if ProjectStore(root).forgotten.is_erasure_pending:
            with lock_project(root):
                complete_erasure(ProjectStore(root))


def _write_settings(path: Path, text: str) -> None:
    """An unchanged file keeps its modification time, which the sensor watches."""
    content = text.encode()
    if not path.exists() or path.read_bytes() != content:
        with write_atomically(path) as partial_path:
            partial_path.write_bytes(content)


@contextmanager
def _roll_back_on_error() -> Iterator[list[Callable[[], None]]]:
    """Yield a list of actions to call in reverse order if the block raises an exception.

    KeyboardInterrupt is not rolled back, so that the interrupted run can be resumed.
    """
    rollback_actions: list[Callable[[], None]] = []
    try:
        yield rollback_actions
    except Exception:
        for action in reversed(rollback_actions):
            with suppress(OSError):  # the disk may be full
                action()
        raise
