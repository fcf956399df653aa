"""The command lines of a project's long-running processes: the UI and a cluster worker."""

import os
import socket
import sys
from dataclasses import dataclass
from pathlib import Path

from face_assets.errors import InputError, SettingsError
from face_assets.execution.cluster.executor import check_cluster_is_installed
from face_assets.orchestration.sparse_events import build_event_environment
from face_assets.storage.project_store import ProjectStore
from face_assets.utils.environment import TELEMETRY_OPT_OUTS

PROJECT_VARIABLE = "FACE_ASSETS_PROJECT"
WATCH_VARIABLE = "FACE_ASSETS_WATCH"

LOOPBACK_ADDRESS = "127.0.0.1"
DEFINITIONS_MODULE = "face_assets.definitions"
# Listing millions of files takes longer than Dagster's default of 60 s for a tick.
TICK_TIMEOUTS = {
    "DAGSTER_SENSOR_GRPC_TIMEOUT_SECONDS": "3600",
    "DAGSTER_SCHEDULE_GRPC_TIMEOUT_SECONDS": "3600",
}
WORKER_ENTRY_POINT = (
    "import sys; from face_assets.execution.cluster.worker import supervise_workers; "
    "supervise_workers(*sys.argv[1:])"
)


@dataclass(frozen=True)
class ServerCommand:
    """The arguments for `subprocess.Popen` or `os.execve`."""

    arguments: list[str]
    environment: dict[str, str]
    working_directory: Path  # Dagster reads .env and dagster.yaml from it
    url: str | None = None


def check_port_is_free(port: int) -> None:
    try:
        socket.create_server((LOOPBACK_ADDRESS, port)).close()
    except (OSError, OverflowError) as error:
        raise InputError(f"Port {port} is not free: choose another with --port.") from error


def build_ui_command(store: ProjectStore, port: int, watch: bool, log_level: str) -> ServerCommand:
    """Return the command that serves Dagster's UI and daemon on the loopback interface."""
    environment = TICK_TIMEOUTS | build_event_environment(store.file_index)
    environment |= _build_environment(store)
    if watch:
        environment[WATCH_VARIABLE] = "1"
    interpreter = [sys.executable, "-Wignore:Function `dev_command` is superseded"]
    options = ["-m", DEFINITIONS_MODULE, "--host", LOOPBACK_ADDRESS, "--port", str(port)]
    options += ["--log-level", log_level.lower()]
    return ServerCommand(
        [*interpreter, "-m", "dagster", "dev", *options],
        environment,
        store.layout.dagster_home,
        url=f"http://{LOOPBACK_ADDRESS}:{port}/locations/{DEFINITIONS_MODULE}/jobs/clean",
    )


def check_workers_are_enabled(store: ProjectStore) -> None:
    if not store.settings.many_machines:
        raise SettingsError(
            f"Workers need many_machines = true in the settings of {store.layout.root}."
        )


def build_worker_command(store: ProjectStore, log_level: str) -> ServerCommand:
    """Return the command that joins each of the project's runs."""
    check_cluster_is_installed()
    root = store.layout.root
    arguments = [sys.executable, "-P", "-c", WORKER_ENTRY_POINT, str(root), log_level]
    return ServerCommand(arguments, _build_environment(store), root)


def _build_environment(store: ProjectStore) -> dict[str, str]:
    return {
        **os.environ,
        **TELEMETRY_OPT_OUTS,
        PROJECT_VARIABLE: str(store.layout.root),
        "DAGSTER_HOME": str(store.layout.dagster_home),
    }
