"""A project's own Dagster instance: creating it, configuring it and opening it."""

import logging
import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import dagster as dg

from face_assets.orchestration.databases import discard_damaged_databases, set_synchronous_mode
from face_assets.orchestration.namespace import Namespace
from face_assets.storage.atomic import PRIVATE_MODE, remove_path, write_atomically
from face_assets.storage.layout import check_project_path
from face_assets.storage.project_store import ProjectStore

logger = logging.getLogger(__name__)

CONFIG_FILE_NAME = "dagster.yaml"
DEFAULT_CONFIG_PATH = Path(__file__).with_name("instance.yaml")
CELERY_CONFIG_FILE_NAME = "dagster.celery.yaml"
CELERY_BROKER_VARIABLE = "FACE_ASSETS_REDIS"
TELEMETRY_OVERRIDE = {"telemetry": {"enabled": False}}


def open_instance(store: ProjectStore) -> dg.DagsterInstance:
    """Return the project's instance, as a context manager. It is created if it is missing."""
    home = store.layout.dagster_home
    check_project_path(store.layout.root)
    if not home.exists():
        _create_home(home)
    if _is_glob_pattern(home):
        _discard_telemetry_log(home)
    discard_damaged_databases(home, read_every_page=False)
    _write_config(home)
    return open_home(home)


def open_home(home: Path | str, overrides: Mapping[str, object] = {}) -> dg.DagsterInstance:
    """Telemetry is off even where Dagster does not find the home's dagster.yaml."""
    return dg.DagsterInstance.local_temp(str(home), {**TELEMETRY_OVERRIDE, **overrides})


def register_shards(
    instance: dg.DagsterInstance, store: ProjectStore, namespace: Namespace
) -> None:
    instance.add_dynamic_partitions(namespace.partitions_name, store.file_index.shards)


def initialize_instance(store: ProjectStore) -> None:
    """Prepare the project's instance for runs that Dagster's own commands start."""
    with open_instance(store) as instance:
        register_shards(instance, store, Namespace())


def _create_home(home: Path) -> None:
    with write_atomically(home) as new_home:  # Dagster cannot open a half-created database
        new_home.mkdir(PRIVATE_MODE)
        for relative_path, content in _build_empty_databases().items():
            (new_home / relative_path).parent.mkdir(parents=True, exist_ok=True)
            (new_home / relative_path).write_bytes(content)
        _write_config(new_home)


@cache
def _build_empty_databases() -> dict[Path, bytes]:
    """Have Dagster create its databases, once in a process, without a sync for each table."""
    with TemporaryDirectory(prefix="face-assets-") as directory:
        home = Path(directory)
        (home / CONFIG_FILE_NAME).touch()
        with set_synchronous_mode("OFF", home), open_home(home):
            pass
        return {path.relative_to(home): path.read_bytes() for path in home.rglob("*.db")}


def _write_config(home: Path) -> None:
    """Keep the user's dagster.yaml, unless it is the one of the former Celery path."""
    path = home / CONFIG_FILE_NAME
    if names_variable(path, CELERY_BROKER_VARIABLE):
        path.replace(home / CELERY_CONFIG_FILE_NAME)
        logger.warning(
            "many_machines no longer uses Celery, Redis or PostgreSQL: %s was renamed to %s.",
            path,
            CELERY_CONFIG_FILE_NAME,
        )
    if not path.exists():
        with write_atomically(path) as partial_path:
            partial_path.write_bytes(DEFAULT_CONFIG_PATH.read_bytes())


def names_variable(config_path: Path, variable_name: str) -> bool:
    return config_path.exists() and variable_name.encode() in config_path.read_bytes()


def _is_glob_pattern(home: Path) -> bool:
    """Dagster reads the path of dagster.yaml as a glob pattern, and so misses it under "a [1]"."""
    return "[" in str(home)


def _discard_telemetry_log(home: Path) -> None:
    """Without dagster.yaml, Dagster's own commands would write and upload this log."""
    log_path = home / "logs" / "event.log"
    if not log_path.is_symlink():
        log_path.parent.mkdir(exist_ok=True)
        log_path.unlink(missing_ok=True)
        log_path.symlink_to(os.devnull)
        remove_path(home / ".logs_queue")
