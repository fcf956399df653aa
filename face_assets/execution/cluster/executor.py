"""The executor for `many_machines`. It imports Dask only once there is work to distribute."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any

from more_itertools import spy

from face_assets.errors import SetupError
from face_assets.execution.cache import StageCache
from face_assets.execution.executors import ProgressCallback, list_fused_stages
from face_assets.execution.stage import Stage
from face_assets.utils.extras import import_extra
from face_assets.utils.threads import map_in_threads

if TYPE_CHECKING:
    from face_assets.execution.cluster.coordinator import Coordinator


class ClusterExecutor:
    """Workers build the per-shard outputs. The others are built here, and call `map_tasks`."""

    def __init__(self, cache: StageCache, planned_stages: Sequence[Stage[Any]]) -> None:
        self._cache = cache
        self._planned_stages = planned_stages
        self._exit_stack = ExitStack()
        self._coordinator: Coordinator | None = None

    def build_outputs(
        self, stage: Stage[Any], shards: Sequence[str], report_progress: ProgressCallback
    ) -> None:
        try:
            if len(shards) == 1:
                report_fraction = partial(report_progress, shards[0])
                self._cache.build_output(stage, shards[0], report_fraction, self._map_tasks)
            else:
                self._build_on_workers(stage, shards, report_progress)
        except BaseException:
            self.close()  # stops the other tasks
            raise

    def close(self) -> None:
        self._coordinator = None
        self._exit_stack.close()

    def _build_on_workers(
        self, stage: Stage[Any], shards: Sequence[str], report_progress: ProgressCallback
    ) -> None:
        stages = list_fused_stages(stage, self._planned_stages)
        self._get_coordinator().build_shards(stages, shards, report_progress)
        self._cache.clear_memoized_outputs()
        if outdated_shards := self._cache.list_outdated_shards(stage, shards):
            raise SetupError(
                f"A worker built {stage} of {outdated_shards[0]} from other inputs than this run "
                "has. Give every machine the same version of Face Assets and the same models, "
                "leave the settings unchanged during a run, and run again."
            )

    def _map_tasks[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        first_items, items = spy(items, 2)
        if len(first_items) < 2:
            return map_in_threads(function, items)
        return self._get_coordinator().map_items(function, items)

    def _get_coordinator(self) -> "Coordinator":
        if not self._coordinator:
            check_cluster_is_installed()
            from face_assets.execution.cluster.coordinator import start_coordinator

            self._coordinator = self._exit_stack.enter_context(start_coordinator(self._cache.store))
        return self._coordinator


def check_cluster_is_installed() -> None:
    for module_name in ("distributed", "cryptography"):
        import_extra(module_name, "cluster")
