"""What a run builds, which can be more than Dagster selected for it."""

from dataclasses import dataclass
from typing import Any

import dagster as dg

from face_assets.errors import InputError
from face_assets.execution.cache import StageCache
from face_assets.execution.output import ALL_SHARDS
from face_assets.execution.stage import Stage
from face_assets.operations.ingestion import list_project_photos, register_photos
from face_assets.orchestration.instance import register_shards
from face_assets.orchestration.namespace import Namespace
from face_assets.orchestration.runs import SCANNED_TAG, get_asset_backfill_id
from face_assets.stages.support.pipeline_stages import Pipeline


@dataclass(frozen=True)
class RunPlan:
    selected_stages: list[Stage[Any]]
    selected_shards: list[str]  # [ALL_SHARDS] if no selected stage is partitioned
    stages: list[Stage[Any]]  # also those of an asset backfill's later runs
    shards: list[str]  # also the new ones that the run's scan found


def plan_run(
    context: dg.AssetExecutionContext, cache: StageCache, pipeline: Pipeline, namespace: Namespace
) -> RunPlan:
    """A run that takes all shards from canvases to clusters first scans the photos."""
    store = cache.store
    stages = namespace.select_stages(pipeline.assets, context.selected_asset_keys)
    is_partitioned = any(stage.is_partitioned for stage in stages)
    shards = _get_partition_keys(context, namespace) if is_partitioned else [ALL_SHARDS]
    has_project_lock = not all(stage.is_per_shard for stage in stages)
    if not (pipeline.canvases in stages and has_project_lock and shards == store.file_index.shards):
        return RunPlan(stages, shards, stages, shards)

    if SCANNED_TAG not in context.run.tags:
        register_photos(store, list_project_photos(store))
        register_shards(context.instance, store, namespace)
        cache.clear_memoized_outputs()
    backfill_keys = _list_backfill_assets(context, namespace)
    all_stages = namespace.select_stages(
        pipeline.assets, {*context.selected_asset_keys, *backfill_keys}
    )
    return RunPlan(stages, shards, all_stages, store.file_index.shards)


def _get_partition_keys(context: dg.AssetExecutionContext, namespace: Namespace) -> list[str]:
    if not (context.has_partition_key or context.has_partition_key_range):
        raise InputError(
            "The run selects no partition: launch it with a range of shards. "
            f"The job {namespace.qualify_name('scan')} registers them."
        )
    return list(context.partition_keys)


def _list_backfill_assets(
    context: dg.AssetExecutionContext, namespace: Namespace
) -> list[dg.AssetKey]:
    """Return the assets that the run's backfill targets, if it has one.

    Dagster would start another run, up to 30 s later, at each edge between a partitioned asset and
    an unpartitioned one. It starts none for the assets that this run has reported by then.
    """
    backfill_id = get_asset_backfill_id(context.run, namespace)
    backfill = context.instance.get_backfill(backfill_id) if backfill_id else None
    return list(backfill.asset_selection or []) if backfill else []
