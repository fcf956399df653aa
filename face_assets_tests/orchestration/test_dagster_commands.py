"""The same assets through Dagster's own commands, against real instances."""

import shutil
from pathlib import Path

import pytest

from face_assets.pipeline import build_pipeline
from face_assets_tests.support.photos import save_people
from face_assets_tests.support.projects import BIN_DIRECTORY, read_manifest, run_clean, run_program
from face_assets_tests.support.servers import (
    build_environment,
    create_scanned_project,
    fetch_served_assets,
    start_webserver,
)

CHECKOUT = Path(__file__).parents[2]


def run_dagster(project, *arguments):
    environment = build_environment(FACE_ASSETS_PROJECT=project, DAGSTER_HOME=project / "dagster")
    return run_program("dagster", *arguments, "-m", "face_assets.definitions", env=environment)


@pytest.fixture
def checkout(tmp_path, photos):
    """The checkout's configuration, with two shards in data/."""
    directory = tmp_path / "checkout"
    create_scanned_project(directory / "data", photos, 2)
    for name in (".env", "dagster.yaml", "pyproject.toml", "workspace.yaml"):
        shutil.copy(CHECKOUT / name, directory)
    (directory / "face_assets").symlink_to(CHECKOUT / "face_assets")
    return directory


def test_asset_materialize_gives_the_manifest_of_clean(tmp_path):
    photos = save_people(tmp_path / "photos", range(1, 7))
    partition_range = create_scanned_project(tmp_path / "project", photos, 9)
    assert partition_range == "shard_00000...shard_00002"
    options = ["--select", "*dataset", "--partition-range", partition_range]
    result = run_dagster(tmp_path / "project", "asset", "materialize", *options)
    assert result.returncode == 0, result.stderr
    expected_manifest = run_clean(photos, tmp_path / "expected", "--set", "shard_size=9")
    assert read_manifest(tmp_path / "project").equals(expected_manifest)


def test_stage_that_needs_all_shards_names_the_missing_one(project):
    options = ["--select", "*dataset", "--partition", "shard_00000"]
    result = run_dagster(project, "asset", "materialize", *options)
    assert result.returncode
    assert "of shard_00001 is missing or outdated" in result.stderr
    assert not (project / "dataset").exists()


def test_scan_job_registers_new_shards(project, photos, instance):
    save_people(photos, [3], [1, 2])
    assert run_dagster(project, "job", "execute", "-j", "scan").returncode == 0
    assert len(instance.get_dynamic_partitions("shards")) == 3


@pytest.mark.parametrize("program", ["dagster", "dg"])
def test_dev_in_a_checkout_serves_the_graph_with_its_shards(checkout, program):
    environment = build_environment(HOME=checkout.parent)
    with start_webserver([BIN_DIRECTORY / program, "dev"], checkout, env=environment) as url:
        partitions_by_asset = fetch_served_assets(url)
    assert partitions_by_asset.keys() == {stage.key for stage in build_pipeline(2).assets}
    assert partitions_by_asset["aligned_faces"] == ["shard_00000", "shard_00001"]


def test_dg_launch_in_a_checkout_cleans_without_telemetry(checkout):
    environment = build_environment(HOME=checkout.parent, DAGSTER_HOME=checkout / "data/dagster")
    options = ["--assets", "*dataset", "--partition-range", "shard_00000...shard_00001"]
    result = run_program("dg", "launch", *options, cwd=checkout, env=environment)
    assert result.returncode == 0, result.stderr
    assert read_manifest(checkout / "data")["identity"].n_unique() == 2
    assert not list(checkout.parent.rglob("event.log*"))
