"""Running an erasure under the project's lock, and bringing the project up to date after it."""

import logging
from collections.abc import Callable
from pathlib import Path

from face_assets.errors import EmptyDatasetError, FaceAssetsError
from face_assets.operations.erasure.requests import ErasureResult
from face_assets.orchestration.error_translation import translate_errors
from face_assets.orchestration.project_updates import complete_event_log_erasure, update_dataset
from face_assets.storage.locks import lock_project
from face_assets.storage.project_store import ProjectStore

logger = logging.getLogger(__name__)


def run_erasure(root: Path, erase: Callable[[ProjectStore], ErasureResult]) -> ErasureResult:
    """Erase, then cluster the remaining faces if the project was up to date.

    An outdated project is left so: rebuilding it could need original photos that are gone.
    """
    ProjectStore(root)  # no lock file is created outside a project
    with lock_project(root):
        store = ProjectStore(root)
        result = erase(store)
        complete_event_log_erasure(store, is_required=True)
        if result.was_up_to_date:
            try:
                with translate_errors():
                    update_dataset(ProjectStore(root))
            except EmptyDatasetError:
                logger.debug("No face is left")
            except FaceAssetsError as error:
                logger.warning("The other faces were not clustered again: %s", error)
    return result
