"""What a Dagster run selects, which runs are a project's, and which of those were killed."""

import logging
import time
from collections.abc import Sequence
from typing import Any

import dagster as dg

from face_assets.execution.stage import Stage
from face_assets.orchestration.namespace import Namespace
from face_assets.pipeline import build_pipeline
from face_assets.storage.locks import is_run_alive
from face_assets.storage.project_store import ProjectStore

logger = logging.getLogger(__name__)

PARTITION_TAG = "dagster/partition"
RANGE_START_TAG = "dagster/asset_partition_range_start"
RANGE_END_TAG = "dagster/asset_partition_range_end"
BACKFILL_TAG = "dagster/backfill"
SCANNED_TAG = "face_assets/scanned"  # whoever launched the run has scanned the photos for it
LAUNCHED_STATUSES = (
    dg.DagsterRunStatus.STARTING,
    dg.DagsterRunStatus.STARTED,
    dg.DagsterRunStatus.CANCELING,
)
START_TIMEOUT_SECONDS = 300  # for a launched run to begin its steps


def build_range_tags(shards: Sequence[str]) -> dict[str, str]:
    """Return the tags that select consecutive `shards` for a run, which then does not scan."""
    return {RANGE_START_TAG: shards[0], RANGE_END_TAG: shards[-1], SCANNED_TAG: "true"}


def get_asset_backfill_id(run: dg.DagsterRun, namespace: Namespace) -> str | None:
    """Return None also for a backfill of one of our jobs, which is a single run."""
    return None if run.job_name in namespace.job_names else run.tags.get(BACKFILL_TAG)


def list_selected_stages(
    run: dg.DagsterRun, store: ProjectStore, namespace: Namespace
) -> list[Stage[Any]]:
    stages = build_pipeline(store.settings.rounds).assets
    return namespace.select_stages(stages, run.asset_selection) if run.asset_selection else stages


def list_selected_shards(run: dg.DagsterRun, store: ProjectStore) -> list[str] | None:
    """Return None if the run selects no partition, or one that is not a shard of the project."""
    shards = store.file_index.shards
    first_shard = run.tags.get(RANGE_START_TAG) or run.tags.get(PARTITION_TAG)
    last_shard = run.tags.get(RANGE_END_TAG) or run.tags.get(PARTITION_TAG)
    if first_shard not in shards or last_shard not in shards:
        return None
    return shards[shards.index(first_shard) : shards.index(last_shard) + 1]


def is_project_run(run: dg.DagsterRun, store: ProjectStore, namespace: Namespace) -> bool:
    """Return whether all of the run's steps are this project's, and none is the user's."""
    if run.job_name in namespace.job_names:
        return True
    asset_keys = namespace.get_asset_keys(build_pipeline(store.settings.rounds).assets)
    return bool(run.asset_selection and run.asset_selection <= set(asset_keys))


def list_project_runs(
    instance: dg.DagsterInstance,
    store: ProjectStore,
    namespace: Namespace,
    statuses: Sequence[dg.DagsterRunStatus],
) -> list[dg.RunRecord]:
    records = instance.get_run_records(dg.RunsFilter(statuses=list(statuses)))
    return [record for record in records if is_project_run(record.dagster_run, store, namespace)]


def delete_killed_runs(
    instance: dg.DagsterInstance, store: ProjectStore, namespace: Namespace, is_own_instance: bool
) -> None:
    """Dagster would show a killed run as running forever, and keep its pool slots.

    Deleting is the only public call that ends a run. It frees the slots and the sensor's run key.

    Args:
        is_own_instance: Also delete runs that never began. In a user's instance, the launcher may
            be slow to start them.
    """
    records = list_project_runs(instance, store, namespace, LAUNCHED_STATUSES)
    runs = [record.dagster_run for record in records]
    liveness = {run.run_id: is_run_alive(store.layout.root, run.run_id) for run in runs}
    # A run that has not begun may be slow to start, as long as another one is busy.
    last_update_time = max((record.update_timestamp.timestamp() for record in records), default=0)
    has_timed_out = time.time() - last_update_time > START_TIMEOUT_SECONDS
    is_stalled = is_own_instance and has_timed_out and not any(liveness.values())
    for run in runs:
        if liveness[run.run_id] is False or (is_stalled and _needs_liveness_lock(run, namespace)):
            logger.warning("Run %s was killed, and is deleted. Its outputs are kept.", run.run_id)
            instance.delete_run(run.run_id)


def _needs_liveness_lock(run: dg.DagsterRun, namespace: Namespace) -> bool:
    """A started run of another job may have a process for each step, and no lock between them."""
    return run.status == dg.DagsterRunStatus.STARTING or run.job_name in namespace.job_names
