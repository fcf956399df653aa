"""Dagster's UI, in Chromium."""

import re
import socket

import dagster as dg
from playwright.sync_api import expect

from face_assets.publishing.invariants import INVARIANTS
from face_assets_tests.support.material import fetch_opencv_models
from face_assets_tests.support.photos import save_people
from face_assets_tests.support.projects import BIN_DIRECTORY, read_manifest, run_cli
from face_assets_tests.support.servers import (
    FAST_QUEUE_CONFIG,
    fetch_served_assets,
    shorten_queue_interval,
    start_webserver,
    wait_until,
)

SUCCESSFUL_RUNS = dg.RunsFilter(statuses=[dg.DagsterRunStatus.SUCCESS])


def materialize_all(page, url, instance):
    page.set_default_timeout(60_000)
    page.goto(url)
    page.get_by_role("button", name="Materialize all").click()
    page.get_by_role("button", name="All", exact=True).click()
    page.get_by_role("button", name=re.compile("Launch")).click()
    wait_until(instance.get_backfills)
    page.goto("about:blank")  # an open page polls the server, and slows the run


def test_backfill_and_materialization_on_a_project_without_shards(tmp_path, photos, page):
    project = tmp_path / "project"
    (project / "dagster").mkdir(parents=True)
    settings = f"photos = '../photos'\nmodels = '{fetch_opencv_models()}'\nshard_size = 2\n"
    (project / "face-assets.toml").write_text(settings)
    instance_config = "telemetry: {enabled: false}\nnux: {enabled: false}" + FAST_QUEUE_CONFIG
    (project / "dagster/dagster.yaml").write_text(instance_config)
    with start_webserver([BIN_DIRECTORY / "face-assets", "ui", project], tmp_path) as url:
        assert fetch_served_assets(url)["aligned_faces"] == ["shard_00000", "shard_00001"]
        instance = dg.DagsterInstance.from_config(str(project / "dagster"))

        save_people(photos, [3], [1, 2])
        materialize_all(page, f"{url}/locations/face_assets.definitions/jobs/clean", instance)
        wait_until(lambda: instance.get_runs_count(SUCCESSFUL_RUNS) == 1)
        assert read_manifest(project)["identity"].drop_nulls().n_unique() == 3

        (project / "corrections.csv").write_text("drop,s1/1.png")
        page.goto(f"{url}/assets/dataset")
        page.get_by_role("button", name="Materialize").first.click()
        wait_until(lambda: instance.get_runs_count() == 2)

        page.goto(f"{url}/assets/aligned_faces?view=partitions&partition=shard_00000")
        contact_sheet_path = page.get_by_text(re.compile(r"shard_00000/.*\.jpg"))
        expect(contact_sheet_path).to_be_visible(timeout=60_000)
        wait_until(lambda: instance.get_runs_count(SUCCESSFUL_RUNS) == 2)
        assert read_manifest(project).filter(dropped="corrected").height == 1


def test_backfill_of_the_asset_graph_finds_new_photos_and_finishes_in_its_first_run(
    project, photos, instance, page
):
    shorten_queue_interval(project)
    with start_webserver([BIN_DIRECTORY / "face-assets", "ui", project], project.parent) as url:
        fetch_served_assets(url)
        save_people(photos, [3], [1, 2])
        materialize_all(page, f"{url}/asset-groups", instance)
        wait_until(lambda: instance.get_backfills()[0].status.name != "REQUESTED", 300)
    assert instance.get_backfills()[0].status.name == "COMPLETED_SUCCESS"
    assert read_manifest(project)["identity"].drop_nulls().n_unique() == 3
    assert len(instance.get_materialized_partitions(dg.AssetKey(["round_2", "amc_labels"]))) == 3
    first_run_id = instance.get_run_ids()[-1]
    records = instance.fetch_materializations(dg.AssetKey("dataset"), 10).records
    assert first_run_id in {record.run_id for record in records}
    evaluations = instance.all_logs(first_run_id, dg.DagsterEventType.ASSET_CHECK_EVALUATION)
    assert len(evaluations) == len(INVARIANTS) + 1  # the estimated errors


def test_port_in_use_is_reported(project, capsys):
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert run_cli("ui", project, "--port", server.getsockname()[1]) == 1
    assert "is not free" in capsys.readouterr().err
