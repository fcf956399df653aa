"""The jobs: run every stage, find new photos, and request a new model."""

from typing import Any

import dagster as dg

from face_assets.operations.ingestion import list_project_photos, register_photos
from face_assets.orchestration.assets import build_stage_assets
from face_assets.orchestration.checks import build_dataset_checks
from face_assets.orchestration.instance import register_shards
from face_assets.orchestration.namespace import Namespace
from face_assets.orchestration.resource import acquire_step_scheduler
from face_assets.stages.support.pipeline_stages import Pipeline

# A process for each step would cost seconds, and each step uses every core by itself.
EXECUTOR = dg.in_process_executor


def build_clean_job(
    pipeline: Pipeline,
    namespace: Namespace,
    partitions: dg.PartitionsDefinition[str],
) -> tuple[list[dg.AssetsDefinition], Any]:
    """Return the assets and checks, and the unresolved job that selects exactly those."""
    assets = build_stage_assets(pipeline, namespace, partitions)
    checks = build_dataset_checks(namespace.get_asset_key(pipeline.dataset), namespace)
    job = dg.define_asset_job(
        namespace.qualify_name("clean"),
        dg.AssetSelection.assets(assets).without_checks() | dg.AssetSelection.checks(checks),
        description="Every stage, from canvases to the dataset. Choose all partitions: the run "
        "then finds new photos too.",
        executor_def=EXECUTOR,
    )
    return [assets, checks], job


def build_scan_job(namespace: Namespace) -> dg.JobDefinition:
    @dg.op(
        name=namespace.qualify_name("scan_photos"), required_resource_keys={namespace.resource_key}
    )
    def scan_photos(context: dg.OpExecutionContext) -> None:
        with acquire_step_scheduler(context, namespace) as scheduler:
            store = scheduler.store
            register_photos(store, list_project_photos(store))
            register_shards(context.instance, store, namespace)
        file_index = store.file_index
        context.log.info(f"{len(file_index.files):,} files in {len(file_index.shards):,} shards")

    description = "Look for added, changed and removed photos, and register new shards."
    return _build_single_op_job(namespace.qualify_name("scan"), description, scan_photos)


def build_retrain_job(namespace: Namespace) -> dg.JobDefinition:
    @dg.op(
        name=namespace.qualify_name("request_retraining"),
        required_resource_keys={namespace.resource_key},
    )
    def request_retraining(context: dg.OpExecutionContext) -> None:
        with acquire_step_scheduler(context, namespace) as scheduler:
            scheduler.store.request_retraining()

    description = "Have the next run train a new model, however little has changed."
    return _build_single_op_job(namespace.qualify_name("retrain"), description, request_retraining)


def _build_single_op_job(name: str, description: str, op: dg.OpDefinition) -> dg.JobDefinition:
    @dg.job(name=name, description=description, executor_def=EXECUTOR)
    def invoke_op() -> None:
        op()

    return invoke_op
