"""The cluster on a toy pipeline, with real worker processes on loopback."""

import os
import socket
import ssl
import sys
import time
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import partial
from threading import Timer
from unittest.mock import patch

import polars as pl
import psutil
import pytest
from distributed import Security

from face_assets.errors import InputError, SetupError
from face_assets.execution.cache import StageCache
from face_assets.execution.cluster.coordinator import start_coordinator
from face_assets.execution.cluster.nodes import create_security
from face_assets.execution.cluster.rendezvous import (
    SchedulerEndpoint,
    find_live_endpoint,
    publish_endpoint,
)
from face_assets.execution.cluster.worker import serve_next_run
from face_assets.execution.output import StageOutput
from face_assets.execution.scheduler import open_scheduler
from face_assets.execution.stage import Scope, Stage, define_stage
from face_assets.models.devices import force_torch_backend
from face_assets.storage.locks import lock_project
from face_assets.storage.project_store import ProjectStore
from face_assets.storage.stage_records import StageReport
from face_assets_tests.execution.cluster_workers import (
    keep_worker_running,
    pause_local_worker,
    serve_and_die_once_in_each_stage,
)
from face_assets_tests.execution.toy_pipeline import READ, TEXTS, TRUNCATED
from face_assets_tests.support.projects import BIN_DIRECTORY, FORK_SERVER, run_cli, run_program
from face_assets_tests.support.servers import start_process_group, wait_until


def repeat_text(count, text):
    if text == "bad":
        raise InputError("text='bad' is invalid.")
    return count * text


@define_stage(StageOutput, version=1, scope=Scope.PROJECT)
def repeat_texts(task, texts):
    rows = pl.concat(texts.read_table(TEXTS, shard) for shard in texts.shards)
    repeated_texts = list(task.map_tasks(partial(repeat_text, 2), rows["text"]))
    task.write_table(TEXTS, rows.with_columns(text=pl.Series(repeated_texts)))
    return StageReport()


@define_stage(StageOutput, version=1)
def write_forever(task, texts):
    while True:
        (texts.directory / "heartbeat").write_text(str(os.getpid()))
        task.check_cancelled()
        time.sleep(0.01)


REPEATED = Stage("repeated", repeat_texts, texts=TRUNCATED)
ENDLESS = Stage("endless", write_forever, texts=READ)


@pytest.fixture
def store(project):
    project.write_settings("many_machines = true")
    project_store = project.create_scheduler().store
    project_store.create_directories()
    return project_store


@contextmanager
def open_run(root, last_stage):
    with lock_project(root), open_scheduler(ProjectStore(root), last_stage.lineage) as scheduler:
        yield scheduler


def run_stages(root, last_stage=REPEATED):
    with open_run(root, last_stage) as scheduler:
        scheduler.run_with_upstream(last_stage, scheduler.store.file_index.shards)
        return scheduler.cache.open_output(last_stage).read_table(TEXTS)["text"].to_list()


def run_endless_stage_on_workers(root):
    with pause_local_worker():
        run_stages(root, ENDLESS)


def list_listening_ports(processes):
    connections = (each for process in processes for each in process.net_connections("inet"))
    return {each.laddr for each in connections if each.status == psutil.CONN_LISTEN}


def test_run_needs_no_worker_and_raises_the_error_of_a_task(project, store):
    assert run_stages(project.root) == [6 * "a", 6 * "b", 6 * "c"]
    project.write_input("b.txt", "bad")
    project.create_scheduler()
    with pytest.raises(InputError, match="text='bad'"):
        run_stages(project.root)


def test_map_keeps_the_order_of_more_items_than_are_pending(store):
    with start_coordinator(store) as coordinator:
        items = [(index, [index]) for index in range(40)]
        assert list(coordinator.map_items(repr, iter(items))) == list(map(repr, items))


def test_killing_the_worker_in_every_stage_changes_nothing(project, store, tmp_path_factory):
    markers = tmp_path_factory.mktemp("markers")
    worker = keep_worker_running(serve_and_die_once_in_each_stage, project.root, markers)
    with worker, pause_local_worker():
        assert run_stages(project.root) == [6 * "a", 6 * "b", 6 * "c"]
    assert {path.name for path in markers.iterdir()} == {"read", "truncated", "repeated"}
    assert not list(project.root.rglob("*.partial"))


@pytest.mark.skipif(sys.platform != "linux", reason="the local pool needs memfd_create")
def test_worker_on_the_gpu_path_builds_shards_in_its_local_pool(project, store):
    with force_torch_backend(), patch.object(StageCache, "update_shard") as update_in_thread:
        assert run_stages(project.root) == [6 * "a", 6 * "b", 6 * "c"]
    assert not update_in_thread.called


def test_cancellation_stops_the_tasks(project, store):
    with open_run(project.root, ENDLESS) as scheduler:
        Timer(0.5, scheduler.cancel_run).start()
        with pytest.raises(CancelledError):
            scheduler.run_with_upstream(ENDLESS, store.file_index.shards)
    assert not list(project.root.rglob("*.partial"))


def test_workers_of_a_killed_run_have_stopped_once_the_project_is_locked(project, store):
    heartbeat_path = project.root / "stages/read/heartbeat"
    run = FORK_SERVER.Process(target=run_endless_stage_on_workers, args=(project.root,))
    with keep_worker_running(serve_next_run, project.root):
        run.start()
        try:
            wait_until(heartbeat_path.exists)
        finally:
            run.kill()
            run.join()
        with lock_project(project.root):
            heartbeat_path.unlink()
            time.sleep(0.3)
            assert not heartbeat_path.exists()
    assert not find_live_endpoint(store.layout)


def test_worker_command_joins_and_every_port_needs_the_runs_certificate(project, store):
    earlier_ports = list_listening_ports([psutil.Process()])
    command = [BIN_DIRECTORY / "face-assets", "worker", project.root]
    with start_process_group(command) as worker, pause_local_worker():
        with start_coordinator(store) as coordinator:
            assert list(coordinator.map_items(abs, [-1, -2])) == [1, 2]
            processes = [psutil.Process(), *psutil.Process(worker.pid).children()]
            ports = list_listening_ports(processes) - earlier_ports
            assert len(ports) == 3  # the scheduler and two workers: no HTTP server
            [endpoint_path] = store.layout.locks_directory.glob("*.json")
            assert endpoint_path.stat().st_mode & 0o777 == 0o600

            other_run_context = Security.temporary().get_connection_args("client")["ssl_context"]
            other_run_context.verify_mode = ssl.CERT_NONE
            for address in ports:
                assert address.ip == "127.0.0.1"
                assert not read_greeting(address, other_run_context)
            own_security = create_security(find_live_endpoint(store.layout))
            own_context = own_security.get_connection_args("worker")["ssl_context"]
            assert all(read_greeting(address, own_context) for address in ports)
        assert not endpoint_path.exists()
        assert worker.poll() is None  # it waits for the next run


def read_greeting(address, ssl_context):
    """Return the first byte of Dask's handshake, which a rejected client never receives."""
    with (
        socket.create_connection(address, timeout=30) as connection,
        suppress(ssl.SSLError, ConnectionError),
    ):
        return ssl_context.wrap_socket(connection).recv(1)
    return b""


def test_worker_with_other_settings_fails_the_run(project, store):
    with (
        keep_worker_running(serve_next_run, project.root),
        pause_local_worker(),
        open_run(project.root, READ) as scheduler,
    ):
        project.write_settings("many_machines = true\nprecision = 'f32'")
        with pytest.raises(SetupError, match="from other inputs"):
            scheduler.run_stage(READ, store.file_index.shards)


def test_worker_names_the_variable_if_another_machine_listens_on_loopback(project, store):
    endpoint = SchedulerEndpoint(
        address="tls://127.0.0.1:0", certificate="", private_key="", host_name="another-machine"
    )
    with publish_endpoint(store.layout, endpoint):
        result = run_program("face-assets", "worker", project.root, timeout=120)
    assert result.returncode == 1
    assert "FACE_ASSETS_LISTEN_ADDRESS" in result.stderr


def test_listen_address_in_use_is_reported(project, store, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("FACE_ASSETS_LISTEN_ADDRESS", f"127.0.0.1:{server.getsockname()[1]}")
        with pytest.raises(SetupError, match=r"already in use.*FACE_ASSETS_LISTEN_ADDRESS"):
            run_stages(project.root)


def test_worker_needs_the_setting(project, capsys):
    assert run_cli("worker", project.root) == 1
    assert "many_machines = true" in capsys.readouterr().err
