"""Which partitions a run reports."""

import os

import dagster as dg
import pytest

import face_assets
from face_assets.orchestration import sparse_events
from face_assets.orchestration.runs import RANGE_END_TAG, RANGE_START_TAG
from face_assets.pipeline import build_pipeline
from face_assets_tests.support.photos import load_face, save_people
from face_assets_tests.support.projects import read_manifest, run_clean

ASSETS = build_pipeline(2).assets


def execute_job(project, instance):
    """Launch all partitions, as the UI does."""
    shards = instance.get_dynamic_partitions("shards")
    tags = {RANGE_START_TAG: shards[0], RANGE_END_TAG: shards[-1]}
    job = face_assets.build_definitions(project).resolve_job_def("clean")
    job.execute_in_process(instance=instance, tags=tags)


def list_reported_partitions(instance):
    """Return the asset key and the partition of each materialization of the latest run."""
    run_id = instance.get_run_ids()[0]
    entries = instance.all_logs(run_id, dg.DagsterEventType.ASSET_MATERIALIZATION)
    events = (entry.asset_materialization for entry in entries)
    return sorted((event.asset_key.to_user_string(), event.partition) for event in events)


def list_all_partitions(shards):
    return sorted(
        (stage.key, shard)
        for stage in ASSETS
        for shard in (shards if stage.is_partitioned else [None])
    )


def test_run_over_all_partitions_adds_and_reports_new_shards(project, photos, instance):
    save_people(photos, [3], [1, 2])
    execute_job(project, instance)
    assert read_manifest(project)["identity"].n_unique() == 3
    shards = instance.get_dynamic_partitions("shards")
    assert len(shards) == 3
    assert list_reported_partitions(instance) == list_all_partitions(shards)


@pytest.fixture
def large_project(project, monkeypatch):
    monkeypatch.setattr(sparse_events, "MIN_SPARSE_SHARD_COUNT", 2)
    return project


def test_large_project_reports_only_what_changed(large_project, photos, instance, monkeypatch):
    run_clean(photos, large_project)
    assert list_reported_partitions(instance) == list_all_partitions(["shard_00000", "shard_00001"])
    assert sparse_events.PLANNED_SUBSET_VARIABLE not in os.environ

    monkeypatch.setenv(sparse_events.PLANNED_SUBSET_VARIABLE, "true")
    instance.wipe_assets([dg.AssetKey(["round_1", "merged_folders"])])
    execute_job(large_project, instance)
    assert list_reported_partitions(instance) == [
        ("dataset", None),
        ("round_1/merged_folders", "shard_00000"),
        ("round_1/merged_folders", "shard_00001"),
    ]

    load_face(2, 3).save(photos / "s2/2.png")
    execute_job(large_project, instance)
    reported_partitions = list_reported_partitions(instance)
    for stage in build_pipeline(2).rounds[0].labels.lineage:
        if stage.is_partitioned:
            assert (stage.key, "shard_00001") in reported_partitions
        if stage.is_per_shard:
            assert (stage.key, "shard_00000") not in reported_partitions
