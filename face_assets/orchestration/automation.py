"""The sensor, which follows the photos, and the schedule, which backfills."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dagster as dg

from face_assets.config import LABEL_MODES, WatchSettings
from face_assets.errors import LargeRemovalError, ProjectBusyError, SettingsError
from face_assets.operations.ingestion import (
    list_project_photos,
    prepare_locked_project,
    register_photos,
)
from face_assets.operations.run_preparation import find_outdated_work
from face_assets.orchestration.instance import register_shards
from face_assets.orchestration.namespace import Namespace
from face_assets.orchestration.resource import is_using_own_instance
from face_assets.orchestration.runs import (
    LAUNCHED_STATUSES,
    build_range_tags,
    delete_killed_runs,
    list_project_runs,
)
from face_assets.pipeline import build_pipeline
from face_assets.storage.file_index import exclude_unsettled_files
from face_assets.storage.locks import lock_project
from face_assets.storage.project_store import ProjectStore
from face_assets.utils.environment import disable_telemetry
from face_assets.utils.hashing import hash_value

STATE_HASH_DIGITS = 12
BUSY = dg.SkipReason("A run is in progress.")
COPYING = dg.SkipReason("The photos are still being written.")
UP_TO_DATE = dg.SkipReason("The dataset is up to date.")

TickResult = list[dg.RunRequest] | dg.SkipReason


def build_sensor(
    root: Path, namespace: Namespace, job: Any, settings: WatchSettings, is_running: bool
) -> dg.SensorDefinition:
    @dg.sensor(
        name=namespace.qualify_name("photos_changed"),
        job=job,
        minimum_interval_seconds=settings.interval_seconds,
        default_status=dg.DefaultSensorStatus["RUNNING" if is_running else "STOPPED"],
        description="Cleans once photos, settings or corrections change, or a run was killed.",
    )
    def evaluate_sensor(context: dg.SensorEvaluationContext) -> TickResult:
        tick = Tick(context.instance, root, namespace)
        return tick.scan_and_plan(tick.request_outdated_work, retry_unreachable=False)

    return evaluate_sensor


def build_schedule(
    root: Path, namespace: Namespace, job: Any, settings: WatchSettings, is_running: bool
) -> dg.ScheduleDefinition:
    validate_schedule(settings.schedule)

    @dg.schedule(
        name=namespace.qualify_name("backfill"),
        job=job,
        cron_schedule=settings.schedule,
        default_status=dg.DefaultScheduleStatus["RUNNING" if is_running else "STOPPED"],
        description="Backfills the partitions that are missing, failed or outdated.",
    )
    def evaluate_schedule(context: dg.ScheduleEvaluationContext) -> TickResult:
        tick = Tick(context.instance, root, namespace)
        return tick.scan_and_plan(tick.request_backfill, retry_unreachable=True)

    return evaluate_schedule


def validate_schedule(cron_expression: str) -> None:
    try:
        dg.ScheduleDefinition("backfill", cron_schedule=cron_expression, job_name="clean")
    except dg.DagsterInvalidDefinitionError as error:
        raise SettingsError(
            f"watch.schedule={cron_expression!r} is not a cron expression of five fields, "
            "such as '0 2 * * *'."
        ) from error


@dataclass(frozen=True)
class Tick:
    """One evaluation of the sensor or the schedule."""

    instance: dg.DagsterInstance
    root: Path
    namespace: Namespace

    def scan_and_plan(
        self, plan_runs: Callable[[ProjectStore], TickResult], retry_unreachable: bool
    ) -> TickResult:
        """Register the photos as they are now, then call `plan_runs`, unless a run is active."""
        disable_telemetry()
        store = ProjectStore(self.root)
        delete_killed_runs(self.instance, store, self.namespace, is_using_own_instance(store))
        active_statuses = [dg.DagsterRunStatus.QUEUED, *LAUNCHED_STATUSES]
        if list_project_runs(self.instance, store, self.namespace, active_statuses):
            return BUSY
        with suppress(ProjectBusyError), lock_project(self.root, wait=False):
            store = ProjectStore(self.root)
            prepare_locked_project(store)
            try:
                _register_settled_photos(store, retry_unreachable)
            except LargeRemovalError as error:
                return dg.SkipReason(str(error))
            register_shards(self.instance, store, self.namespace)
            return plan_runs(store) if store.file_index.shards else COPYING
        return BUSY

    def request_backfill(self, store: ProjectStore) -> TickResult:
        if find_outdated_work(store) or self._has_unreported_outputs(store):
            return [dg.RunRequest(tags=build_range_tags(store.file_index.shards))]
        return UP_TO_DATE

    def request_outdated_work(self, store: ProjectStore) -> TickResult:
        if not find_outdated_work(store):
            return UP_TO_DATE
        tags = build_range_tags(store.file_index.shards)
        return [dg.RunRequest(run_key=self._compute_state_hash(store), tags=tags)]

    def _compute_state_hash(self, store: ProjectStore) -> str:
        """Hash what must change before a run is requested again, so that failures do not loop."""
        layout = store.layout
        paths = [
            layout.file_index_path,
            layout.settings_path,
            layout.corrections_path,
            layout.removal_permit_path,
            layout.retraining_request_path,
        ]
        if store.settings.labels not in LABEL_MODES:
            paths.append(layout.root / store.settings.labels)
        modification_times = [path.exists() and path.stat().st_mtime_ns for path in paths]
        successes = dg.RunsFilter(
            job_name=self.namespace.qualify_name("clean"), statuses=[dg.DagsterRunStatus.SUCCESS]
        )
        latest_records = self.instance.get_run_records(successes, limit=1)
        latest_run_ids = [record.dagster_run.run_id for record in latest_records]
        return hash_value([modification_times, latest_run_ids])[:STATE_HASH_DIGITS]

    def _has_unreported_outputs(self, store: ProjectStore) -> bool:
        """Return whether Dagster shows a partition as missing or failed."""
        shards = store.file_index.shards
        partitions = dg.DynamicPartitionsDefinition(name=self.namespace.partitions_name)
        for stage in build_pipeline(store.settings.rounds).assets:
            key = self.namespace.get_asset_key(stage)
            if stage.is_partitioned:
                statuses = self.instance.get_status_by_partition(key, shards, partitions) or {}
                expected_status = dg.AssetPartitionStatus.MATERIALIZED
                if any(statuses.get(shard) != expected_status for shard in shards):
                    return True
            elif not self.instance.get_latest_materialization_event(key):
                return True
        return False


def _register_settled_photos(store: ProjectStore, retry_unreachable: bool) -> None:
    """Writing the file index, even unchanged, makes the next run retry unreachable photos."""
    indexed_files = store.file_index.files
    settled_time = time.time() - store.settings.watch.settle_seconds
    listing = list_project_photos(store)
    listing = exclude_unsettled_files(listing, indexed_files, store.source, settled_time)
    has_changed = not listing.equals(indexed_files.drop("shard").sort("path"))
    if len(listing) and (has_changed or retry_unreachable):
        register_photos(store, listing)
