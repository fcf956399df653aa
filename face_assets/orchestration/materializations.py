"""Which partitions a run reports to Dagster, and with which events."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import dagster as dg

from face_assets.execution.cache import StageCache
from face_assets.execution.output import ALL_SHARDS
from face_assets.execution.stage import Scope, Stage
from face_assets.orchestration.metadata import build_output_metadata, build_preview_metadata
from face_assets.orchestration.namespace import Namespace
from face_assets.orchestration.run_plan import RunPlan
from face_assets.orchestration.runs import get_asset_backfill_id, is_project_run
from face_assets.orchestration.sparse_events import are_events_sparse
from face_assets.utils.hashing import hash_value

PREVIEWED_SHARD_COUNT = 3  # the last reported shards get a contact sheet and plots
SKIPPED_NOTE = "skipped: an earlier round was the last"
SKIPPED_VERSION = "skipped"
DATA_VERSION_TAG = "dagster/data_version"

type Materialization = dg.MaterializeResult[None] | dg.AssetMaterialization


@dataclass(frozen=True)
class Reporter:
    """A `MaterializeResult` reports every selected partition. Any other gets its own event."""

    context: dg.AssetExecutionContext
    cache: StageCache
    plan: RunPlan
    namespace: Namespace
    _changed_shards_by_stage: dict[Stage[Any], set[str]] = field(default_factory=dict)

    def list_materializations(self, stage: Stage[Any]) -> list[Materialization]:
        """The stage must be up to date."""
        shards = self.plan.shards if stage.is_partitioned else [ALL_SHARDS]
        # The dataset's checks are a step of their own, which needs its result.
        is_sparse = self._reports_only_changes and not stage.function.is_published
        if is_sparse:
            shards = self._list_changed_shards(stage, shards)
        metadata = self._build_metadata(stage, shards)
        if is_sparse or stage not in self.plan.selected_stages:
            return [self._create_event(stage, shard, metadata[shard]) for shard in shards]

        key = self.namespace.get_asset_key(stage)
        selected_shards = self.plan.selected_shards if stage.is_partitioned else shards
        for shard in selected_shards:
            partition_key = shard if stage.is_partitioned else None
            self.context.add_asset_metadata(metadata.pop(shard), key, partition_key)
        data_version = dg.DataVersion(self._compute_data_version(stage, selected_shards))
        new_events = [self._create_event(stage, *item) for item in metadata.items()]
        return [*new_events, dg.MaterializeResult(asset_key=key, data_version=data_version)]

    @cached_property
    def _reports_only_changes(self) -> bool:
        """A user's step is skipped without a result, and an asset backfill waits for each event."""
        run = self.context.run
        return (
            are_events_sparse(len(self.plan.selected_shards))
            and is_project_run(run, self.cache.store, self.namespace)
            and not get_asset_backfill_id(run, self.namespace)
        )

    def _list_changed_shards(self, stage: Stage[Any], shards: list[str]) -> list[str]:
        versions = self._fetch_reported_versions(stage)
        changed_shards = {
            shard
            for shard in shards
            if versions.get(shard) != self._get_event_version(stage, shard)
        }
        if stage.is_per_shard and self.cache.is_enabled(stage):
            # Dagster would show a partition as stale if that of its input were newer.
            for dependency in stage.dependencies:
                changed_shards |= self._changed_shards_by_stage.get(dependency, set())
            self._changed_shards_by_stage[stage] = changed_shards
        return [shard for shard in shards if shard in changed_shards]

    def _fetch_reported_versions(self, stage: Stage[Any]) -> dict[str, str | None]:
        key = self.namespace.get_asset_key(stage)
        instance = self.context.instance
        if stage.is_partitioned:
            tags_by_shard = instance.event_log_storage.get_latest_tags_by_partition(
                key, dg.DagsterEventType.ASSET_MATERIALIZATION, [DATA_VERSION_TAG]
            )
            return {shard: tags.get(DATA_VERSION_TAG) for shard, tags in tags_by_shard.items()}
        entry = instance.get_latest_materialization_event(key)
        event = entry.asset_materialization if entry else None
        return {ALL_SHARDS: (event.tags or {}).get(DATA_VERSION_TAG)} if event else {}

    def _get_event_version(self, stage: Stage[Any], shard: str) -> str:
        """Return the data version of one partition.

        Any change gives a stage that reads every shard a new input hash, but leaves most shards'
        tables equal. Only its last partition, whose metadata is then current, has the input hash.
        """
        main_table = stage.function.main_table
        has_shard_table = stage.function.scope is Scope.ALL_SHARDS and self.cache.is_enabled(stage)
        if main_table and has_shard_table and shard != self.plan.shards[-1]:
            table_path = self.cache.open_output(stage).get_table_path(main_table, shard)
            if table_state := self.cache.get_current_record(stage).files.get(table_path.name):
                return table_state.sha256
        return self._compute_data_version(stage, [shard])

    def _compute_data_version(self, stage: Stage[Any], shards: list[str]) -> str:
        """Return the input hash. A `MaterializeResult` has one version, so several are combined."""
        if not self.cache.is_enabled(stage):
            return SKIPPED_VERSION
        output_keys = shards if stage.is_per_shard else [ALL_SHARDS]
        input_hashes = [self.cache.get_current_record(stage, key).input_hash for key in output_keys]
        return input_hashes[0] if len(input_hashes) == 1 else hash_value(input_hashes)

    def _build_metadata(self, stage: Stage[Any], shards: list[str]) -> dict[str, dict[str, Any]]:
        if not self.cache.is_enabled(stage):
            return {shard: {"note": SKIPPED_NOTE} for shard in shards}
        metadata = {shard: build_output_metadata(self.cache, stage, shard) for shard in shards}
        for shard in shards[-PREVIEWED_SHARD_COUNT:]:
            metadata[shard] |= build_preview_metadata(self.cache, stage, shard)
        return metadata

    def _create_event(
        self, stage: Stage[Any], shard: str, metadata: dict[str, Any]
    ) -> dg.AssetMaterialization:
        return dg.AssetMaterialization(
            self.namespace.get_asset_key(stage),
            partition=shard if stage.is_partitioned else None,
            metadata=metadata,
            tags={DATA_VERSION_TAG: self._get_event_version(stage, shard)},
        )
