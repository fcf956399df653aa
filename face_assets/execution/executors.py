"""Where a stage's outputs are built: in threads of this process, or in worker processes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import partial
from itertools import dropwhile, takewhile
from pathlib import Path
from threading import Event
from typing import Any, Protocol

from more_itertools import consume

from face_assets.config import Settings
from face_assets.execution.cache import StageCache
from face_assets.execution.compute import configure_compute
from face_assets.execution.output import ALL_SHARDS
from face_assets.execution.stage import Stage
from face_assets.storage.project_store import ProjectStore
from face_assets.utils.processes import Call, WorkerPool
from face_assets.utils.threads import get_core_count

CONCURRENT_SHARD_COUNT = 2  # one keeps the cores busy while the other holds the GIL
THREADS_PER_WORKER = 2  # one decodes while the other waits for the GPU

# Takes a shard key and a fraction of its output. Raises CancelledError to stop the run.
type ProgressCallback = Callable[[str, float], None]


class Executor(Protocol):
    def build_outputs(
        self, stage: Stage[Any], shards: Sequence[str], report_progress: ProgressCallback
    ) -> None:
        """Build and store these outputs. Each is kept as it ends, whatever happens to the rest."""


class ThreadExecutor:
    def __init__(self, cache: StageCache) -> None:
        self._cache = cache

    def build_outputs(
        self, stage: Stage[Any], shards: Sequence[str], report_progress: ProgressCallback
    ) -> None:
        has_stopped = Event()

        def report_unless_stopped(shard: str, fraction: float) -> None:
            if has_stopped.is_set():
                raise CancelledError
            report_progress(shard, fraction)

        def build_shard(shard: str) -> None:
            self._cache.build_output(stage, shard, partial(report_unless_stopped, shard))

        if len(shards) == 1:
            build_shard(shards[0])
            return
        with ThreadPoolExecutor(CONCURRENT_SHARD_COUNT) as pool:
            try:
                consume(pool.map(build_shard, shards))
            finally:
                has_stopped.set()


class WorkerExecutor:
    """Beside a GPU, one process cannot decode fast enough, so each shard goes to a worker.

    A worker takes its shard through the consecutive per-shard stages of `planned_stages`, so that
    decoding overlaps inference. The later ones are then up to date when their turn comes.
    """

    def __init__(self, cache: StageCache, planned_stages: Sequence[Stage[Any]]) -> None:
        self._cache = cache
        self._planned_stages = planned_stages
        self._pool: WorkerPool | None = None

    def build_outputs(
        self, stage: Stage[Any], shards: Sequence[str], report_progress: ProgressCallback
    ) -> None:
        store = self._cache.store
        is_supported = partial(supports_worker_pool, settings=store.settings)
        stages = list(takewhile(is_supported, list_fused_stages(stage, self._planned_stages)))
        try:
            if not stage.is_per_shard and len(store.file_index.shards) > 1:
                report_fraction = partial(report_progress, ALL_SHARDS)
                self._cache.build_output(
                    stage, ALL_SHARDS, report_fraction, cpu_task_mapper=self._map_cpu_tasks
                )
            elif stages and len(shards) > 1:
                self._build_in_pool(stages, shards, report_progress)
            else:
                ThreadExecutor(self._cache).build_outputs(stage, shards, report_progress)
        except BaseException:
            self.close()  # a repeated attempt starts a new pool
            raise

    def start_pool(self) -> WorkerPool:
        """Return the pool. A new one's processes import their libraries in the background."""
        self._pool = self._pool or create_worker_pool(get_core_count())
        return self._pool

    def close(self) -> None:
        if self._pool:
            self._pool.close()
        self._pool = None

    def _map_cpu_tasks[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        try:
            yield from self.start_pool().map_tasks(function, items)
        except BaseException:  # the pool has closed itself, even if the map was only abandoned
            self.close()
            raise

    def _build_in_pool(
        self, stages: Sequence[Stage[Any]], shards: Sequence[str], report_progress: ProgressCallback
    ) -> None:
        store = self._cache.store
        calls = [create_shard_call(stages, store, shard) for shard in shards]
        for shard in self.start_pool().run_calls(calls, context=store):
            report_progress(shard, 1)
        self._cache.clear_memoized_outputs()


def list_fused_stages(stage: Stage[Any], planned_stages: Sequence[Stage[Any]]) -> list[Stage[Any]]:
    """Return `stage`, and the per-shard stages that follow it, which one task builds with it."""

    def is_fusable(later_stage: Stage[Any]) -> bool:
        """The scheduler builds an input that is no asset only once its reader's turn comes."""
        dependencies = later_stage.dependencies
        return later_stage.is_per_shard and all(each.function.is_asset for each in dependencies)

    remaining_stages = list(dropwhile(lambda planned: planned is not stage, planned_stages))
    return [stage, *takewhile(is_fusable, remaining_stages[1:])]


def supports_worker_pool(stage: Stage[Any], settings: Settings) -> bool:
    supports_workers = stage.function.supports_workers or bool
    return stage.is_per_shard and supports_workers(settings)


def create_worker_pool(worker_count: int) -> WorkerPool:
    return WorkerPool(worker_count, THREADS_PER_WORKER, "face_assets.pipeline")


def create_shard_call(stages: Sequence[Stage[Any]], store: ProjectStore, shard: str) -> Call:
    """Return a call for `WorkerPool.run_calls`, whose result is `shard`."""
    return Call(_build_shard_in_worker, (stages, store.layout.root, shard))


def _build_shard_in_worker(stages: Sequence[Stage[Any]], project_root: Path, shard: str) -> str:
    cache = StageCache(ProjectStore(project_root))
    with configure_compute(cache.store.settings.device):
        cache.update_shard(stages, shard, report_progress=lambda _fraction: None)
    return shard
