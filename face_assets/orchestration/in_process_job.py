"""Running the job `clean` in this process, on a project that the caller has locked."""

import logging
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import dagster as dg

from face_assets.errors import DamagedFileError, FaceAssetsError
from face_assets.execution.scheduler import Scheduler
from face_assets.orchestration.databases import discard_damaged_databases, keep_databases_open
from face_assets.orchestration.error_translation import translate_errors
from face_assets.orchestration.instance import open_instance, register_shards
from face_assets.orchestration.jobs import build_clean_job
from face_assets.orchestration.namespace import Namespace
from face_assets.orchestration.runs import build_range_tags, delete_killed_runs
from face_assets.orchestration.sparse_events import set_event_environment
from face_assets.pipeline import build_pipeline
from face_assets.storage.locks import mark_run_alive

logger = logging.getLogger(__name__)

NAMESPACE = Namespace()
SILENT_RUN_CONFIG = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


@dataclass(frozen=True)
class _OpenScheduler:
    """A `resource.SchedulerProvider` for a project that is locked already."""

    scheduler: Scheduler
    join_early_stages: Callable[[], None]

    @contextmanager
    def acquire_scheduler(self) -> Iterator[Scheduler]:
        self.join_early_stages()
        yield self.scheduler


def execute_with_repair(scheduler: Scheduler, join_early_stages: Callable[[], None]) -> list[str]:
    """Execute the job, and return the names of the checks that failed.

    After a failure that damaged files may have caused, discard those and execute again.

    Args:
        join_early_stages: Returns once no other thread uses `scheduler`.
    """
    provider = _OpenScheduler(scheduler, join_early_stages)
    try:
        return _execute_job(provider)
    except CancelledError:
        raise
    except Exception as error:
        if isinstance(error, FaceAssetsError) and not isinstance(error, DamagedFileError):
            raise
        with suppress(Exception):  # a second attempt meets the same error
            join_early_stages()
        store = scheduler.store
        stages = build_pipeline(store.settings.rounds).dataset.lineage
        had_damaged_output = scheduler.cache.discard_damaged_outputs(stages)
        home = store.layout.dagster_home
        had_damaged_database = discard_damaged_databases(home, read_every_page=True)
        if not (had_damaged_output or had_damaged_database):
            raise
    return _execute_job(provider)


def _execute_job(provider: _OpenScheduler) -> list[str]:
    store = provider.scheduler.store
    run_id = str(uuid.uuid4())
    job = _resolve_job(provider, run_id)
    logger.debug("Starting the Dagster run %s", run_id)
    with (
        translate_errors(),
        open_instance(store) as instance,
        mark_run_alive(store.layout.root, run_id),
        keep_databases_open(store.layout.dagster_home),
        set_event_environment(store.file_index),
    ):
        register_shards(instance, store, NAMESPACE)
        delete_killed_runs(instance, store, NAMESPACE, is_own_instance=True)
        tags = build_range_tags(store.file_index.shards)
        result = job.execute_in_process(SILENT_RUN_CONFIG, instance, run_id=run_id, tags=tags)
    event_data = (event.event_specific_data for event in result.all_events)
    evaluations = (data for data in event_data if isinstance(data, dg.AssetCheckEvaluation))
    return [
        evaluation.check_name
        for evaluation in evaluations
        if not evaluation.passed and evaluation.severity is dg.AssetCheckSeverity.ERROR
    ]


def _resolve_job(provider: _OpenScheduler, run_id: str) -> dg.JobDefinition:
    store = provider.scheduler.store

    @dg.resource
    def provide_scheduler() -> Iterator[_OpenScheduler]:
        # The run's own database exists only from here on.
        with keep_databases_open(store.layout.dagster_home, run_id):
            yield provider

    # The events are the same as with dynamic partitions, which cost ten queries a step.
    partitions = dg.StaticPartitionsDefinition(store.file_index.shards)
    assets, job = build_clean_job(build_pipeline(store.settings.rounds), NAMESPACE, partitions)
    repository = dg.create_repository_using_definitions_args(
        "face_assets", assets, jobs=[job], resources={NAMESPACE.resource_key: provide_scheduler}
    )
    return repository.get_job(job.name)
