"""Dask's scheduler and worker, each with one mutually authenticated TLS port and no other."""

import logging
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import dask.config
import distributed
from distributed.comm.addressing import get_address_host
from distributed.utils import get_ip

from face_assets.execution.cluster.rendezvous import SchedulerEndpoint
from face_assets.execution.cluster.session import WorkerSession
from face_assets.utils.threads import get_core_count

MAX_WORKER_DEATHS_PER_TASK = 10  # preemption is common, but a task that kills workers must fail
CORES_RESOURCE = "cores"
DASK_CONFIG = {
    "distributed.admin.large-graph-warning-threshold": "1 TB",  # a batch carries its items
    "distributed.scheduler.allowed-failures": MAX_WORKER_DEATHS_PER_TASK,
    "distributed.scheduler.work-stealing-interval": "100ms",
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
}


class _WithoutHttpServer:
    def start_http_server(self, *_arguments: object, **_options: object) -> None:
        """Dask has no option for this: with `dashboard=False`, it still serves plain HTTP."""


class SchedulerNode(_WithoutHttpServer, distributed.Scheduler):
    pass


class WorkerNode(_WithoutHttpServer, distributed.Worker):
    """It listens on the interface through which it reaches the scheduler."""

    def __init__(self, address: str, session: WorkerSession, **options: Any) -> None:
        self.session = session
        super().__init__(
            address,
            host=get_ip(get_address_host(address)),  # Dask's default is every interface
            nthreads=session.slot_count,
            executor=ThreadPoolExecutor(session.slot_count),  # unlike Dask's, `close` joins it
            resources={CORES_RESOURCE: get_core_count()},
            memory_limit=0,  # never spill results, which may be embeddings, to local disk
            **options,
        )


def call_session[Result](method: Callable[..., Result], *arguments: Any) -> Result:
    """Within a Dask task, call a `WorkerSession` method on the session of the task's worker."""
    worker = distributed.get_worker()
    assert isinstance(worker, WorkerNode)
    return method(worker.session, *arguments)


def create_security(endpoint: SchedulerEndpoint) -> distributed.Security:
    return distributed.Security(
        require_encryption=True,
        tls_ca_file=endpoint.certificate,
        tls_worker_cert=endpoint.certificate,
        tls_worker_key=endpoint.private_key,
    )


@contextmanager
def configure_dask() -> Iterator[None]:
    """Dask's log is silenced: the run raises a task's error, and a lost worker is no error."""
    dask_logger = logging.getLogger("distributed")
    previous_level = dask_logger.level
    dask_logger.setLevel(logging.CRITICAL)
    try:
        with dask.config.set(DASK_CONFIG):
            yield
    finally:
        dask_logger.setLevel(previous_level)
