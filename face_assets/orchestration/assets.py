"""Each stage as a Dagster asset.

One op builds them all. With an op for each, Dagster would skip every step downstream of an asset
that reports only its changed partitions.
"""

import inspect
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import dagster as dg

from face_assets.execution.stage import Stage
from face_assets.orchestration.cancellation import run_cancellable
from face_assets.orchestration.checks import evaluate_dataset_checks
from face_assets.orchestration.materializations import Materialization, Reporter
from face_assets.orchestration.namespace import Namespace
from face_assets.orchestration.resource import acquire_step_scheduler
from face_assets.orchestration.run_plan import plan_run
from face_assets.stages.support.pipeline_stages import Pipeline

type StepEvent = Materialization | dg.AssetCheckEvaluation


def build_stage_assets(
    pipeline: Pipeline, namespace: Namespace, partitions: dg.PartitionsDefinition[str]
) -> dg.AssetsDefinition:
    def build_stages(context: dg.AssetExecutionContext) -> Iterator[Any]:
        yield from _materialize_stages(context, pipeline, namespace)

    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
        return dg.multi_asset(
            name=namespace.qualify_name("build_stages"),
            specs=[_build_asset_spec(stage, namespace, partitions) for stage in pipeline.assets],
            can_subset=True,
            backfill_policy=dg.BackfillPolicy.single_run(),
            pool="gpu",  # projects share the hardware
            required_resource_keys={namespace.resource_key},
        )(build_stages)


def _build_asset_spec(
    stage: Stage[Any], namespace: Namespace, partitions: dg.PartitionsDefinition[str]
) -> dg.AssetSpec:
    round_name, _, _ = stage.key.rpartition("/")
    group_name = round_name or ("faces" if stage.is_partitioned else "result")
    docstring = inspect.getdoc(stage.function.build_output) or ""
    return dg.AssetSpec(
        namespace.get_asset_key(stage),
        description=docstring.partition("\n\n")[0],
        group_name=namespace.qualify_name(group_name),
        kinds={"parquet", *stage.function.libraries},
        deps=_list_dependencies(stage, namespace),
        code_version=str(stage.function.version),
        partitions_def=partitions if stage.is_partitioned else None,
        skippable=True,
    )


def _list_dependencies(stage: Stage[Any], namespace: Namespace) -> list[dg.AssetDep]:
    dependencies = []
    for upstream in stage.dependencies:
        if upstream.function.is_asset:
            is_fan_in = stage.is_partitioned and upstream.is_partitioned and not stage.is_per_shard
            mapping = dg.AllPartitionMapping() if is_fan_in else None
            key = namespace.get_asset_key(upstream)
            dependencies.append(dg.AssetDep(key, partition_mapping=mapping))
    return dependencies


def _materialize_stages(
    context: dg.AssetExecutionContext, pipeline: Pipeline, namespace: Namespace
) -> Iterator[StepEvent]:
    with acquire_step_scheduler(context, namespace) as scheduler:
        create_plan = partial(plan_run, context, scheduler.cache, pipeline, namespace)
        plan = run_cancellable(create_plan, scheduler.cancel_run)
        reporter = Reporter(context, scheduler.cache, plan, namespace)

        def run_and_describe_stage(stage: Stage[Any]) -> list[Materialization]:
            scheduler.run_stage(stage, plan.shards)
            return reporter.list_materializations(stage)

        for stage in plan.stages:
            try:
                yield from run_cancellable(
                    partial(run_and_describe_stage, stage), scheduler.cancel_run
                )
            except Exception:
                context.log.error(f"The stage {stage} failed.")
                raise
        if pipeline.dataset in plan.stages and pipeline.dataset not in plan.selected_stages:
            dataset_key = namespace.get_asset_key(pipeline.dataset)
            yield from evaluate_dataset_checks(scheduler.store, dataset_key)
