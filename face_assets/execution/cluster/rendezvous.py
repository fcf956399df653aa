"""How workers find a run's scheduler, and obtain its TLS credentials: through a private file.

A worker writes to the project only while it holds a lock, for which `lock_project` waits. The
workers of a killed run therefore never write concurrently with the next run.
"""

import socket
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel, Field

from face_assets.storage.atomic import write_atomically
from face_assets.storage.layout import ProjectLayout
from face_assets.storage.locks import is_run_alive, mark_run_alive

LISTEN_ADDRESS_VARIABLE = "FACE_ASSETS_LISTEN_ADDRESS"
FILE_NAME = "scheduler.json"
FILE_MODE = 0o600  # whoever reads the key can run code on the scheduler and on every worker
WORKER_LOCK_PREFIX = "shard_worker_"  # `lock_project` waits for every lock named shard_*


class SchedulerEndpoint(BaseModel):
    address: str  # tls://host:port
    certificate: str  # self-signed, in PEM format. Both ends of each connection present it
    private_key: str = Field(repr=False)
    host_name: str = Field(default_factory=socket.gethostname)
    run_id: str = Field(default_factory=lambda: f"scheduler_{uuid.uuid4()}")


@contextmanager
def publish_endpoint(layout: ProjectLayout, endpoint: SchedulerEndpoint) -> Iterator[None]:
    """Let workers join within the block, then wait until all of them have stopped writing."""
    path = _get_endpoint_path(layout)
    try:
        with mark_run_alive(layout.root, endpoint.run_id):
            path.unlink(missing_ok=True)  # or the new file would inherit its mode
            with write_atomically(path) as partial_path:
                partial_path.touch(FILE_MODE)
                partial_path.write_text(endpoint.model_dump_json())
            yield
    finally:
        path.unlink(missing_ok=True)
        for lock_path in list(layout.locks_directory.glob(f"{WORKER_LOCK_PREFIX}*")):
            with FileLock(lock_path):
                lock_path.unlink(missing_ok=True)


def find_live_endpoint(layout: ProjectLayout) -> SchedulerEndpoint | None:
    """Return None if no run accepts workers, or if the one that wrote the file was killed."""
    with suppress(FileNotFoundError):
        endpoint = SchedulerEndpoint.model_validate_json(_get_endpoint_path(layout).read_bytes())
        if is_run_alive(layout.root, endpoint.run_id):
            return endpoint
    return None


def create_worker_lock(layout: ProjectLayout) -> FileLock:
    return FileLock(layout.locks_directory / f"{WORKER_LOCK_PREFIX}{uuid.uuid4()}")


def _get_endpoint_path(layout: ProjectLayout) -> Path:
    return layout.locks_directory / FILE_NAME
