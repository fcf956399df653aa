"""Bringing a locked project up to date. Dagster is imported only if it has work to do."""

import logging

from face_assets.errors import ProjectError, SetupError
from face_assets.operations.checks import list_failed_checks
from face_assets.operations.run_preparation import (
    find_outdated_work,
    finish_current_project,
)
from face_assets.orchestration import runner
from face_assets.storage.project_store import ProjectStore

logger = logging.getLogger(__name__)


def update_dataset(store: ProjectStore) -> None:
    """Build whatever is outdated, and run the dataset's checks."""
    if find_outdated_work(store):
        failed_checks = runner.run_clean_job(store)
    else:
        logger.debug("Every stage is up to date")
        finish_current_project(store)
        failed_checks = list_failed_checks(store)
    if failed_checks:
        raise ProjectError(
            f"The dataset fails the check {failed_checks[0]}. If files in it were changed, "
            f"delete {store.layout.dataset_directory} and run again."
        )


def is_event_log_erasure_pending(store: ProjectStore) -> bool:
    has_legacy_event_log = store.layout.legacy_event_log_marker_path.exists()
    return has_legacy_event_log and bool(store.forgotten.read_photo_hashes())


def complete_event_log_erasure(store: ProjectStore, is_required: bool) -> None:
    """Erase the faces from an event log of the first revision, if any photo is forgotten.

    Unless `is_required`, an unreachable event log causes a warning, and the erasure stays pending.
    """
    if not is_event_log_erasure_pending(store):
        return
    from face_assets.orchestration.legacy_event_log import erase_legacy_contact_sheets

    try:
        erase_legacy_contact_sheets(store)
    except SetupError as error:
        if is_required:
            raise
        logger.warning("%s", error)
