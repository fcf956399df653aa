"""`face-assets worker`: join each of a project's runs, in a new process for each."""

import asyncio
import ipaddress
import logging
import multiprocessing
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from pathlib import Path
from threading import Thread
from typing import NoReturn
from urllib.parse import urlsplit

from face_assets.errors import FaceAssetsError, SetupError
from face_assets.execution.cluster.rendezvous import (
    LISTEN_ADDRESS_VARIABLE,
    SchedulerEndpoint,
    create_worker_lock,
    find_live_endpoint,
)
from face_assets.storage.layout import ProjectLayout

logger = logging.getLogger(__name__)

POLL_INTERVAL_SECONDS = 0.25
ERROR_STATUS = 1


def supervise_workers(root: str, log_level: str) -> NoReturn:
    """Replace the child process after each run, and if it is killed. Exit if it fails."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    while True:
        child = multiprocessing.get_context("spawn").Process(
            target=serve_next_run, args=(Path(root), log_level)
        )
        child.start()
        child.join()
        if child.exitcode and child.exitcode > 0:
            sys.exit(child.exitcode)


def serve_next_run(root: Path, log_level: str = "INFO") -> NoReturn:
    """The main function of a child process. Exiting at once is safe, as every write is atomic."""
    from face_assets.execution.cluster import nodes
    from face_assets.execution.cluster.session import WorkerSession
    from face_assets.execution.compute import configure_compute
    from face_assets.storage.project_store import ProjectStore

    async def run_node(store: ProjectStore, endpoint: SchedulerEndpoint) -> None:
        logger.info("Connecting to %s", endpoint.address)
        security = nodes.create_security(endpoint)
        node = await nodes.WorkerNode(endpoint.address, WorkerSession(store), security=security)
        logger.info("Joined the run on %s", endpoint.host_name)
        await node.finished()

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("face_assets").setLevel(log_level)
    if parent := multiprocessing.parent_process():
        _exit_after(parent.join)
    layout = ProjectLayout(root)
    logger.info("Waiting for a run of %s", root)
    while not (endpoint := find_live_endpoint(layout)):
        time.sleep(POLL_INTERVAL_SECONDS)
    try:
        _check_reachable(endpoint)
        with create_worker_lock(layout):
            if find_live_endpoint(layout) == endpoint:  # so any later run sees the lock
                _exit_after(lambda: _wait_for_end_of_run(layout, endpoint))
                store = ProjectStore(root)
                store.source.check_available()
                with configure_compute(store.settings.device), nodes.configure_dask():
                    asyncio.run(run_node(store, endpoint))
    except FaceAssetsError as error:
        logger.error("face-assets: %s", error)
        os._exit(ERROR_STATUS)
    os._exit(0)


def _check_reachable(endpoint: SchedulerEndpoint) -> None:
    is_loopback = ipaddress.ip_address(urlsplit(endpoint.address).hostname or "").is_loopback
    if is_loopback and endpoint.host_name != socket.gethostname():
        raise SetupError(
            f"The run on {endpoint.host_name} accepts workers on its loopback interface only: "
            f"start it with {LISTEN_ADDRESS_VARIABLE} set to an address that this machine reaches."
        )


def _wait_for_end_of_run(layout: ProjectLayout, endpoint: SchedulerEndpoint) -> None:
    while find_live_endpoint(layout) == endpoint:
        time.sleep(POLL_INTERVAL_SECONDS)


def _exit_after(wait: Callable[[], None]) -> None:
    def wait_and_exit() -> None:
        try:
            wait()
        finally:
            os._exit(0)

    Thread(target=wait_and_exit, daemon=True).start()
