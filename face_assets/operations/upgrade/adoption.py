"""The step that precedes every run and erasure. It does nothing for an upgraded project."""

from contextlib import suppress

from face_assets.errors import FaceAssetsError
from face_assets.execution.cache import StageCache
from face_assets.operations.upgrade.detections import adopt_detections
from face_assets.operations.upgrade.models import adopt_models
from face_assets.storage.damage import PARSE_ERRORS
from face_assets.storage.project_store import ProjectStore


def adopt_released_outputs(store: ProjectStore) -> None:
    """The caller holds the lock on the whole project."""
    for adopt_outputs in (adopt_models, adopt_detections):
        with suppress(FaceAssetsError, OSError, *PARSE_ERRORS):  # such an output is rebuilt
            adopt_outputs(StageCache(store))
