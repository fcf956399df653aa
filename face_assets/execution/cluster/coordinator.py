"""A run's Dask cluster. This process is its scheduler and, so that none is needed, a worker."""

import logging
import math
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import distributed
from more_itertools import chunked

from face_assets.errors import ExecutionError, SetupError
from face_assets.execution.cluster import nodes
from face_assets.execution.cluster.rendezvous import (
    LISTEN_ADDRESS_VARIABLE,
    SchedulerEndpoint,
    publish_endpoint,
)
from face_assets.execution.cluster.session import WorkerSession
from face_assets.execution.executors import ProgressCallback
from face_assets.execution.stage import Stage
from face_assets.storage.project_store import ProjectStore

logger = logging.getLogger(__name__)

DEFAULT_LISTEN_ADDRESS = "127.0.0.1"
PENDING_BATCHES_PER_SLOT = 3  # results are yielded in order, so a slow batch must not idle a slot
POLL_INTERVAL_SECONDS = 0.05


class Coordinator:
    def __init__(self, client: distributed.Client, scheduler: distributed.Scheduler) -> None:
        self._client = client
        self._scheduler = scheduler

    def build_shards(
        self, stages: Sequence[Stage[Any]], shards: Sequence[str], report_progress: ProgressCallback
    ) -> None:
        """Take each shard through `stages`, on any worker."""
        build_shard = partial(nodes.call_session, WorkerSession.build_shard, stages)
        futures = self._client.map(build_shard, shards, key="shard", pure=False)
        shards_by_future = dict(zip(futures, shards, strict=True))
        completed_futures = distributed.as_completed(futures, loop=self._client.loop)
        for _ in shards:
            while not completed_futures.has_ready():
                report_progress(shards[0], 0)  # raises once the run is cancelled
                time.sleep(POLL_INTERVAL_SECONDS)
            future = next(completed_futures)
            _get_result(future)
            report_progress(shards_by_future[future], 1)

    def map_items[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        """Yield `function(item)` in order. No call is running once the iterator is closed."""
        pending: deque[distributed.Future[list[Result]]] = deque()
        try:
            for batch in chunked(items, self._compute_batch_size()):
                # As arguments of `submit`, Dask would traverse the items in search of futures.
                map_batch = partial(nodes.call_session, WorkerSession.map_batch, function, batch)
                pending.append(self._client.submit(map_batch, pure=False))
                while len(pending) > PENDING_BATCHES_PER_SLOT * self._scheduler.total_nthreads:
                    yield from _get_result(pending.popleft())
            while pending:
                yield from _get_result(pending.popleft())
        finally:
            if pending and self._client.status == "running":
                with self._client.as_current():
                    distributed.wait(list(pending))

    def _compute_batch_size(self) -> int:
        """Return the number of items with which a worker's slots occupy all of its cores."""
        workers = self._client.scheduler_info(n_workers=-1)["workers"].values()
        return max(
            math.ceil(worker["resources"][nodes.CORES_RESOURCE] / worker["nthreads"])
            for worker in workers
        )


@contextmanager
def start_coordinator(store: ProjectStore) -> Iterator[Coordinator]:
    """The caller holds the project's lock. No worker writes to the project after the block."""
    security = distributed.Security.temporary()  # a new key for each run
    session = WorkerSession(store)
    with ExitStack() as stack:
        stack.enter_context(nodes.configure_dask())
        cluster = stack.enter_context(_start_cluster(session, security))
        client = distributed.Client(cluster, security=security, set_as_default=False)
        stack.callback(client.close)
        endpoint = SchedulerEndpoint(
            address=cluster.scheduler_address,
            certificate=security.tls_worker_cert,
            private_key=security.tls_worker_key,
        )
        stack.enter_context(publish_endpoint(store.layout, endpoint))
        stack.callback(session.stop_tasks)
        logger.info("Accepting workers at %s", endpoint.address)
        yield Coordinator(client, cluster.scheduler)


def _start_cluster(session: WorkerSession, security: distributed.Security) -> Any:
    listen_address = os.getenv(LISTEN_ADDRESS_VARIABLE) or DEFAULT_LISTEN_ADDRESS
    scheduler_options = {"host": listen_address, "port": 0, "protocol": "tls", "security": security}
    worker_options = {"session": session, "security": security}
    try:
        return distributed.SpecCluster(
            scheduler={"cls": nodes.SchedulerNode, "options": scheduler_options},
            workers={"coordinator": {"cls": nodes.WorkerNode, "options": worker_options}},
            security=security,
        )
    except RuntimeError as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise SetupError(
            f"many_machines cannot listen on {listen_address!r} ({cause}): "
            f"set {LISTEN_ADDRESS_VARIABLE} to a host name or IP address of this machine."
        ) from error


def _get_result[Result](future: distributed.Future[Result]) -> Result:
    try:
        return future.result()
    except distributed.KilledWorker as error:
        raise ExecutionError(
            f"More than {nodes.MAX_WORKER_DEATHS_PER_TASK} workers ended during the same task, "
            "possibly for lack of memory. The same command resumes from the last finished shard."
        ) from error
