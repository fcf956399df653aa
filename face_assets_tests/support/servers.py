"""Real servers for the tests, on loopback."""

import os
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import pytest
import requests

from face_assets.api import scan_photos
from face_assets_tests.support.material import fetch_opencv_models

POLL_INTERVAL_SECONDS = 0.1
# Dagster's daemon looks for queued runs every 5 s by default.
FAST_QUEUE_CONFIG = """
run_coordinator:
  module: dagster
  class: QueuedRunCoordinator
  config:
    dequeue_interval_seconds: 1
"""


def create_scanned_project(project, photos, shard_size, settings=None):
    """Register `photos` without cleaning them, and return the partition range."""
    settings = {"shard_size": shard_size, **(settings or {})}
    result = scan_photos(project, photos=photos, models=fetch_opencv_models(), settings=settings)
    return result.partition_range


def shorten_queue_interval(project):
    with (project / "dagster" / "dagster.yaml").open("a") as config_file:
        config_file.write(FAST_QUEUE_CONFIG)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_until(get_value, timeout_seconds=180):
    """Return the first true result of `get_value`."""
    deadline = time.monotonic() + timeout_seconds
    while time.monotonic() < deadline:
        if value := get_value():
            return value
        time.sleep(POLL_INTERVAL_SECONDS)
    return pytest.fail(f"The condition was not met within {timeout_seconds} s.")


def build_environment(**variables):
    """Return this process's environment with `variables`, and without a developer's project."""
    excluded_names = ("DAGSTER_HOME", "FACE_ASSETS_PROJECT")
    inherited = {name: value for name, value in os.environ.items() if name not in excluded_names}
    return inherited | {name: str(value) for name, value in variables.items()}


@contextmanager
def start_process_group(arguments, **options):
    """Yield a process, and finally kill it with all of its descendants."""
    options.setdefault("env", build_environment())
    process = subprocess.Popen(list(map(str, arguments)), start_new_session=True, **options)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def start_webserver(arguments, working_directory, **options):
    """Yield the URL of a command that takes --port. It may not be listening yet."""
    port = find_free_port()
    with start_process_group([*arguments, "--port", port], cwd=working_directory, **options):
        yield f"http://127.0.0.1:{port}"


def run_graphql_query(url, query):
    return requests.post(f"{url}/graphql", json={"query": query}).json()["data"]


def fetch_served_assets(url):
    """Wait for the definitions to load, and return the partition keys of each asset."""

    def fetch_asset_nodes():
        with suppress(requests.ConnectionError):
            query = "{ assetNodes { assetKey { path } partitionKeys } }"
            return run_graphql_query(url, query)["assetNodes"]

    nodes = wait_until(fetch_asset_nodes)
    return {"/".join(node["assetKey"]["path"]): node["partitionKeys"] for node in nodes}
