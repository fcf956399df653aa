"""Running `clean` on a project that the caller has locked.

The first stages start at once, while this thread imports Dagster and creates the run.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import takewhile
from threading import Event

from face_assets.execution.scheduler import Scheduler, open_scheduler
from face_assets.operations.run_preparation import preload_models
from face_assets.orchestration.cancellation import run_cancellable
from face_assets.pipeline import build_pipeline
from face_assets.storage.project_store import ProjectStore


def run_clean_job(store: ProjectStore) -> list[str]:
    """Bring every asset up to date, and return the names of the checks that failed."""
    with open_scheduler(store, build_pipeline(store.settings.rounds).assets) as scheduler:
        return run_cancellable(partial(_run_job_with_early_stages, scheduler), scheduler.cancel_run)


def _run_job_with_early_stages(scheduler: Scheduler) -> list[str]:
    store = scheduler.store
    assets = build_pipeline(store.settings.rounds).assets
    early_stages = list(takewhile(lambda stage: stage.is_per_shard, assets))
    is_job_ready = Event()

    def run_early_stages() -> None:
        for stage in takewhile(lambda _stage: not is_job_ready.is_set(), early_stages):
            scheduler.run_stage(stage, store.file_index.shards)

    def join_early_stages() -> None:
        """Wait for the running stage. Its error is raised once, so that a repair can retry."""
        is_job_ready.set()
        if pending_futures:
            pending_futures.pop().result()

    with ThreadPoolExecutor(2) as pool:
        if group := scheduler.find_outdated_group(early_stages):
            pool.submit(preload_models, store, group)  # a stage reports the error, if any
        pending_futures = [pool.submit(run_early_stages)]
        try:
            from face_assets.orchestration.in_process_job import execute_with_repair

            return execute_with_repair(scheduler, join_early_stages)
        except BaseException:
            scheduler.cancel_run()
            raise
