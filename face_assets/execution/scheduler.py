"""Deciding which outputs to build, and handing them to an executor."""

import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import closing, contextmanager
from itertools import groupby
from threading import Event
from typing import Any, NamedTuple

from face_assets.errors import OutdatedOutputError
from face_assets.execution.cache import StageCache
from face_assets.execution.cluster.executor import ClusterExecutor
from face_assets.execution.compute import configure_compute
from face_assets.execution.executors import Executor, ThreadExecutor, WorkerExecutor
from face_assets.execution.output import ALL_SHARDS
from face_assets.execution.stage import Stage
from face_assets.models.devices import may_use_torch_backend, uses_torch_backend
from face_assets.storage.project_store import ProjectStore
from face_assets.utils.progress import create_progress_bar

logger = logging.getLogger(__name__)


class StageGroup(NamedTuple):
    """Consecutive stages that are all per shard or all not, and the shards to run them on."""

    stages: list[Stage[Any]]
    shards: list[str]


class Scheduler:
    def __init__(self, cache: StageCache, executor: Executor | None = None) -> None:
        self.cache = cache
        self.store = cache.store
        self._executor = executor or ThreadExecutor(cache)
        self._is_cancelled = Event()

    def run_stage(self, stage: Stage[Any], shards: Sequence[str]) -> list[str]:
        """Bring these shards' outputs up to date, and return the keys of those that were built."""
        if not self.cache.is_enabled(stage):
            return []
        for dependency in stage.dependencies:
            if not dependency.function.is_asset:
                self.run_stage(dependency, shards)
        if outdated_shards := self.cache.list_outdated_shards(stage, shards):
            self._build_outputs(stage, outdated_shards)
        if stage.function.finish_run:
            stage.function.finish_run(stage, self, shards)
        return outdated_shards

    def run_with_upstream(self, stage: Stage[Any], shards: Sequence[str]) -> None:
        for upstream_stage in stage.lineage:
            self.run_stage(upstream_stage, shards)

    def find_outdated_group(self, stages: Sequence[Stage[Any]]) -> StageGroup | None:
        """Return the first work that `stages` need, or None if all are up to date."""
        shards = self.store.file_index.shards
        for is_per_shard, consecutive_stages in groupby(stages, lambda stage: stage.is_per_shard):
            group = list(consecutive_stages)
            if is_per_shard:
                outdated = [shard for shard in shards if self._is_any_outdated(group, shard)]
            else:
                outdated = shards if self._is_any_outdated(group, ALL_SHARDS) else []
            if outdated:
                return StageGroup(group, outdated)
        return None

    def cancel_run(self) -> None:
        """From any thread, make the running stage raise CancelledError at its next step."""
        self._is_cancelled.set()

    def _is_any_outdated(self, stages: Sequence[Stage[Any]], shard: str) -> bool:
        try:
            return any(self.cache.list_outdated_shards(stage, [shard]) for stage in stages)
        except OutdatedOutputError:  # an input that is no asset
            return True

    def _build_outputs(self, stage: Stage[Any], shards: Sequence[str]) -> None:
        file_index = self.store.file_index
        file_counts = {ALL_SHARDS: len(file_index.files)}
        if stage.is_per_shard:
            file_counts = {shard: len(file_index.get_shard_files(shard)) for shard in shards}
        file_count = sum(file_counts.values())
        completed_count = 0.0

        def report_progress(shard: str, fraction: float) -> None:
            nonlocal completed_count
            if self._is_cancelled.is_set():
                raise CancelledError
            completed_count += fraction * file_counts[shard]
            progress_bar.update(round(completed_count) - progress_bar.n)

        logger.info("Building %s for %s files", stage, f"{file_count:,}")
        with create_progress_bar(stage.key, file_count, " photos") as progress_bar:
            report_progress(shards[0], 0)
            self._executor.build_outputs(stage, shards, report_progress)


@contextmanager
def open_scheduler(
    store: ProjectStore, planned_stages: Sequence[Stage[Any]]
) -> Iterator[Scheduler]:
    """Yield a scheduler on the project's device, for a run of `planned_stages`."""
    cache = StageCache(store)
    with closing(WorkerExecutor(cache, planned_stages)) as worker_executor:
        if _needs_worker_pool(cache, planned_stages):
            worker_executor.start_pool()  # its imports overlap this process's import of torch
        with configure_compute(store.settings.device):
            if store.settings.many_machines:
                with closing(ClusterExecutor(cache, planned_stages)) as cluster_executor:
                    yield Scheduler(cache, cluster_executor)
            elif uses_torch_backend():
                yield Scheduler(cache, worker_executor)
            else:
                worker_executor.close()
                yield Scheduler(cache)


def _needs_worker_pool(cache: StageCache, planned_stages: Sequence[Stage[Any]]) -> bool:
    settings = cache.store.settings
    if settings.many_machines or not may_use_torch_backend(settings.device):
        return False
    # Later stages are not asked: their hashes may depend on the device.
    group = Scheduler(cache).find_outdated_group(planned_stages[:1])
    return bool(group and group.stages[0].is_per_shard and len(group.shards) > 1)
