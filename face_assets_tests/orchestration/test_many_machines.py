"""The whole pipeline on real worker processes, through Dagster."""

import dagster as dg

import face_assets
from face_assets.clustering.partitioned import partitions
from face_assets.orchestration.runs import build_range_tags
from face_assets.pipeline import build_pipeline
from face_assets_tests.execution.cluster_workers import (
    keep_worker_running,
    pause_local_worker,
    serve_and_die_once_in_each_stage,
)
from face_assets_tests.support.direct_runs import run_direct_clean
from face_assets_tests.support.photos import save_people
from face_assets_tests.support.projects import read_manifest
from face_assets_tests.support.servers import create_scanned_project


def test_manifest_is_that_of_one_machine_though_a_worker_dies_in_every_stage(tmp_path, monkeypatch):
    monkeypatch.setattr(partitions, "MAX_UNPARTITIONED_SIZE", 2)
    monkeypatch.setattr(partitions, "MAX_PARTITION_SIZE", 6)
    photos = save_people(tmp_path / "photos", [1, 2, 3], [1, 2, 3, 4])
    project = tmp_path / "project"
    create_scanned_project(project, photos, 6, {"many_machines": True})
    markers = tmp_path / "markers"
    markers.mkdir()
    job = face_assets.build_definitions(project).resolve_job_def("clean")
    with (
        dg.DagsterInstance.from_config(str(project / "dagster")) as instance,
        keep_worker_running(serve_and_die_once_in_each_stage, project, markers),
        pause_local_worker(),
    ):
        tags = build_range_tags(instance.get_dynamic_partitions("shards"))
        job.execute_in_process(instance=instance, tags=tags)

    per_shard_names = {stage.name for stage in build_pipeline(2).assets if stage.is_per_shard}
    assert {path.name for path in markers.iterdir()} >= {*per_shard_names, "merged_folders"}
    expected_manifest = run_direct_clean(photos, tmp_path / "one_machine", "--set=shard_size=6")
    assert read_manifest(project).equals(expected_manifest)
