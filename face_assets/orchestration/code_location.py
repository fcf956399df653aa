"""All of a project's definitions: for a user's code location, or as one of their own."""

import os
from contextlib import suppress
from pathlib import Path

import dagster as dg
from dagster import Definitions as Definitions

from face_assets.config import SETTINGS_FILE, Settings, read_settings
from face_assets.errors import FaceAssetsError
from face_assets.orchestration.automation import build_schedule, build_sensor
from face_assets.orchestration.jobs import (
    EXECUTOR,
    build_clean_job,
    build_retrain_job,
    build_scan_job,
)
from face_assets.orchestration.namespace import Namespace
from face_assets.orchestration.resource import ProjectResource
from face_assets.orchestration.servers import PROJECT_VARIABLE, WATCH_VARIABLE
from face_assets.orchestration.sparse_events import build_event_environment
from face_assets.pipeline import build_pipeline
from face_assets.storage.file_index import FileIndex
from face_assets.storage.layout import ProjectLayout

DEFAULT_PROJECT_DIRECTORY = "data"


def build_project_definitions(root: Path, namespace: Namespace, watch: bool) -> dg.Definitions:
    """The graph has as many rounds as the settings ask for. The project need not exist yet."""
    settings_path = root / SETTINGS_FILE
    settings = read_settings(settings_path) if settings_path.exists() else Settings(photos=Path())
    assets, clean_job = build_clean_job(
        build_pipeline(settings.rounds),
        namespace,
        dg.DynamicPartitionsDefinition(name=namespace.partitions_name),
    )
    resource = ProjectResource(directory=str(root), key_prefix=list(namespace.key_prefix))
    return dg.Definitions(
        assets=assets,
        jobs=[clean_job, build_scan_job(namespace), build_retrain_job(namespace)],
        sensors=[build_sensor(root, namespace, clean_job, settings.watch, watch)],
        schedules=[build_schedule(root, namespace, clean_job, settings.watch, watch)],
        resources={namespace.resource_key: resource},
    )


def build_code_location() -> dg.Definitions:
    """Return the definitions of the project that the environment names, with their executor."""
    root = Path(os.getenv(PROJECT_VARIABLE) or DEFAULT_PROJECT_DIRECTORY).expanduser().absolute()
    with suppress(FaceAssetsError):  # a run reports a damaged file index
        os.environ.update(build_event_environment(FileIndex(ProjectLayout(root).file_index_path)))
    definitions = build_project_definitions(root, Namespace(), bool(os.getenv(WATCH_VARIABLE)))
    return dg.Definitions.merge(definitions, dg.Definitions(executor=EXECUTOR))
