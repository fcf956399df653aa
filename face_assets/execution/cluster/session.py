"""What one machine computes for one run."""

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from itertools import groupby
from threading import Event, get_ident
from typing import Any

from filelock import FileLock
from more_itertools import consume

from face_assets.execution.cache import StageCache
from face_assets.execution.executors import (
    CONCURRENT_SHARD_COUNT,
    create_shard_call,
    create_worker_pool,
    supports_worker_pool,
)
from face_assets.execution.stage import Stage
from face_assets.models.devices import uses_torch_backend
from face_assets.storage.project_store import ProjectStore
from face_assets.utils.processes import WorkerPool
from face_assets.utils.threads import get_core_count, map_in_threads


class WorkerSession:
    """Up to `slot_count` threads call its methods concurrently, within `configure_compute`."""

    def __init__(self, store: ProjectStore) -> None:
        self._store = store
        self._uses_worker_pool = uses_torch_backend()
        self._pools_by_thread: dict[int, WorkerPool] = {}
        self._has_stopped = Event()
        self.slot_count = get_core_count() if self._uses_worker_pool else CONCURRENT_SHARD_COUNT

    def build_shard(self, stages: Sequence[Stage[Any]], shard: str) -> None:
        # Dask reassigns the tasks of an unreachable worker, which may still be running them.
        with FileLock(self._store.layout.locks_directory / shard):
            for uses_pool, group in groupby(stages, self._is_built_in_pool):
                self._check_running()
                if uses_pool:
                    call = create_shard_call(list(group), self._store, shard)
                    consume(self._get_worker_pool().run_calls([call], context=self._store))
                else:
                    StageCache(self._store).update_shard(list(group), shard, self._check_running)

    def map_batch[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item]
    ) -> list[Result]:
        self._check_running()
        return list(map_in_threads(function, items))

    def stop_tasks(self) -> None:
        """Make the running tasks raise at their next step, and the pending ones at their first."""
        self._has_stopped.set()
        while self._pools_by_thread:
            self._pools_by_thread.popitem()[1].close()

    def _is_built_in_pool(self, stage: Stage[Any]) -> bool:
        return self._uses_worker_pool and supports_worker_pool(stage, self._store.settings)

    def _get_worker_pool(self) -> WorkerPool:
        """Each thread drives one decoding process, which calls back for inference."""
        if get_ident() not in self._pools_by_thread:
            self._pools_by_thread[get_ident()] = create_worker_pool(1)
        return self._pools_by_thread[get_ident()]

    def _check_running(self, _fraction: float = 0) -> None:
        if self._has_stopped.is_set():
            raise CancelledError
