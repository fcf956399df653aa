"""Real cluster workers on loopback, and the means to make them fail."""

import os
import signal
from contextlib import contextmanager
from threading import Event, Thread
from unittest.mock import patch

from distributed import Status

from face_assets.execution import cache
from face_assets.execution.cluster import session
from face_assets.execution.cluster.nodes import WorkerNode
from face_assets.execution.cluster.worker import serve_next_run
from face_assets.storage.stage_records import write_record
from face_assets.utils.threads import map_in_threads
from face_assets_tests.support.projects import FORK_SERVER


def pause_local_worker():
    """Within the block, this process's runs leave every task to other processes."""
    start_node = WorkerNode.start_unsafe

    async def start_paused_node(node):
        await start_node(node)
        node.status = Status.paused
        return node

    return patch.object(WorkerNode, "start_unsafe", start_paused_node)


@contextmanager
def keep_worker_running(target, *arguments):
    """Like `face-assets worker`, but each process starts with the libraries imported."""
    has_stopped = Event()

    def restart_processes():
        while not has_stopped.is_set():
            process = FORK_SERVER.Process(target=target, args=arguments)
            process.start()
            while process.is_alive() and not has_stopped.wait(0.05):
                pass
            process.kill()
            process.join()

    thread = Thread(target=restart_processes)
    thread.start()
    try:
        yield
    finally:
        has_stopped.set()
        thread.join()


def serve_and_die_once_in_each_stage(root, marker_directory):
    """Die with a finished output that is not yet stored, or a result that is not yet sent."""

    def kill_process_once(stage_name):
        marker_path = marker_directory / stage_name
        if not marker_path.exists():
            marker_path.touch()
            os.kill(os.getpid(), signal.SIGKILL)

    def write_record_or_die(directory, record):
        kill_process_once(directory.parent.name)
        write_record(directory, record)

    def map_or_die(function, items):
        results = list(map_in_threads(function, items))
        for directory in root.glob("stages/**/.all.*.partial"):
            kill_process_once(directory.parent.name)
        return results

    cache.write_record = write_record_or_die
    session.map_in_threads = map_or_die
    serve_next_run(root)
