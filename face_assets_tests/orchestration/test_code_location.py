"""`build_definitions` within a user's own definitions and instance."""

import dagster as dg
import pytest

import face_assets
from face_assets_tests.support.photos import save_people
from face_assets_tests.support.projects import read_manifest, run_program
from face_assets_tests.support.servers import build_environment, create_scanned_project

USER_MODULE = """
import dagster as dg
import face_assets

@dg.asset(deps=[["faces", "dataset"]])
def export():
    face_assets.open_project("project").export_dataset("exported")

defs = dg.Definitions.merge(
    dg.Definitions(assets=[export]), face_assets.build_definitions("project", "faces")
)
"""


@pytest.fixture
def user_instance():
    with dg.DagsterInstance.ephemeral() as instance:
        yield instance


def test_names_have_no_prefix_by_default_and_the_project_need_not_exist(tmp_path):
    definitions = face_assets.build_definitions(tmp_path / "missing")
    dg.Definitions.validate_loadable(definitions)
    assert {job.name for job in definitions.jobs} == {"clean", "scan", "retrain"}
    assert [sensor.name for sensor in definitions.sensors] == ["photos_changed"]
    assert [schedule.name for schedule in definitions.schedules] == ["backfill"]
    assert dg.AssetKey(["round_1", "embeddings"]) in definitions.resolve_all_asset_keys()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("key_prefix", ["", "my faces", "1st", ["faces", 2], 7])
def test_invalid_key_prefix_is_rejected(tmp_path, key_prefix):
    with pytest.raises(face_assets.InputError, match="key_prefix="):
        face_assets.build_definitions(tmp_path, key_prefix)


def test_two_projects_merge_with_assets_that_read_them(tmp_path, project, user_instance):
    other_project = tmp_path / "other"
    create_scanned_project(other_project, save_people(tmp_path / "other_photos", [3], [1]), 2)

    @dg.asset(deps=[["staff", "dataset"], ["staff", "round_1", "embeddings"]])
    def embedding_count():
        opened_project = face_assets.open_project(project)
        opened_project.export_dataset(tmp_path / "export")  # takes the project's lock
        return len(opened_project.read_embeddings())

    selection = dg.AssetSelection.assets(embedding_count).upstream()
    user_definitions = dg.Definitions(
        assets=[embedding_count],
        jobs=[dg.define_asset_job("count_embeddings", selection)],
        resources={"project": "the user's", "io_manager": dg.InMemoryIOManager()},
    )
    definitions = dg.Definitions.merge(
        user_definitions,
        face_assets.build_definitions(project, "staff"),
        face_assets.build_definitions(other_project, ["archive", "guests"]),
    )
    dg.Definitions.validate_loadable(definitions)
    user_job = definitions.resolve_job_def("count_embeddings")
    assert not user_job.has_specified_executor

    assert definitions.resolve_job_def("staff_scan").execute_in_process(instance=user_instance)
    assert user_instance.get_dynamic_partitions("staff_shards") == ["shard_00000", "shard_00001"]
    assert not user_instance.get_dynamic_partitions("archive_guests_shards")
    tags = {
        "dagster/asset_partition_range_start": "shard_00000",
        "dagster/asset_partition_range_end": "shard_00001",
    }
    result = user_job.execute_in_process(instance=user_instance, tags=tags)
    assert result.output_for_node("embedding_count") == 4
    assert not (other_project / "dataset").exists()


def test_sensor_registers_the_shards_in_a_users_instance(project, user_instance):
    definitions = face_assets.build_definitions(project, "faces")
    sensor = definitions.resolve_sensor_def("faces_photos_changed")
    [request] = sensor(dg.build_sensor_context(user_instance))
    job = definitions.resolve_job_def("faces_clean")
    with pytest.raises(dg.Failure, match="selects no partition"):
        job.execute_in_process(instance=user_instance)
    job.execute_in_process(instance=user_instance, tags=request.tags)
    assert read_manifest(project)["identity"].n_unique() == 2
    key = dg.AssetKey(["faces", "aligned_faces"])
    assert user_instance.get_materialized_partitions(key) == {"shard_00000", "shard_00001"}


def test_retrain_job_records_a_request(project, user_instance):
    job = face_assets.build_definitions(project).resolve_job_def("retrain")
    job.execute_in_process(instance=user_instance)
    assert (project / "ledgers/retrain.txt").exists()


def test_steps_run_under_the_multiprocess_executor(tmp_path, project, photos):
    face_assets.clean_photos(photos, project)
    (project / "corrections.csv").write_text("drop,s1/1.png")
    (tmp_path / "user_module.py").write_text(USER_MODULE)
    (tmp_path / "home").mkdir()
    (tmp_path / "home/dagster.yaml").write_text("telemetry: {enabled: false}")
    environment = build_environment(DAGSTER_HOME=tmp_path / "home")
    arguments = ["asset", "materialize", "-f", "user_module.py", "--select", "faces/dataset,export"]
    result = run_program("dagster", *arguments, cwd=tmp_path, env=environment)
    assert result.returncode == 0, result.stderr
    assert "multiprocess executor" in result.stderr
    assert len(list(tmp_path.glob("exported/*/*.jpg"))) == 3
