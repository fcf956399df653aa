"""The sensor and the schedule: their decisions in this process, and both under the real daemon."""

import time

import dagster as dg
import pytest
from dagster._core.definitions.run_request import InstigatorType
from dagster._core.remote_origin import (
    RegisteredCodeLocationOrigin,
    RemoteInstigatorOrigin,
    RemoteRepositoryOrigin,
)
from dagster._core.scheduler.instigation import (
    InstigatorState,
    InstigatorStatus,
    ScheduleInstigatorData,
)

import face_assets
from face_assets.api import scan_photos
from face_assets.storage.locks import lock_project, mark_run_alive
from face_assets_tests.support.photos import load_face
from face_assets_tests.support.projects import BIN_DIRECTORY, read_manifest
from face_assets_tests.support.servers import (
    run_graphql_query,
    shorten_queue_interval,
    start_webserver,
    wait_until,
)

EVERY_MINUTE = "* * * * *"
LOCATION_NAME = "face_assets.definitions"
REPOSITORY_NAME = "__repository__"
SUCCESSFUL_RUNS = dg.RunsFilter(statuses=[dg.DagsterRunStatus.SUCCESS])


@pytest.fixture
def definitions(project):
    return face_assets.build_definitions(project)


def evaluate_sensor(definitions, instance):
    [sensor] = definitions.sensors
    return sensor(dg.build_sensor_context(instance))


def evaluate_schedule(definitions, instance):
    [schedule] = definitions.schedules
    return schedule(dg.build_schedule_context(instance))


def execute_requests(definitions, instance, requests):
    [request] = requests
    definitions.resolve_job_def("clean").execute_in_process(instance=instance, tags=request.tags)


def create_started_run(instance, job_name):
    run = dg.DagsterRun(job_name=job_name, status=dg.DagsterRunStatus.STARTED)
    return instance.add_run(run)


def test_sensor_follows_the_photos_and_waits_for_a_copy(project, photos, definitions, instance):
    scan_photos(project, settings={"watch.settle_seconds": 3600})
    execute_requests(definitions, instance, evaluate_sensor(definitions, instance))
    assert "up to date" in evaluate_sensor(definitions, instance).skip_message

    (photos / "slow.png").write_bytes(b"\x89PNG")
    (photos / "s1/2.png").unlink()
    execute_requests(definitions, instance, evaluate_sensor(definitions, instance))
    assert set(read_manifest(project)["source"]) == {"s1/1.png", "s2/1.png", "s2/2.png"}

    load_face(3).save(photos / "slow.png")
    load_face(4).save(photos / "s2/2.png")
    settings_path = project / "face-assets.toml"
    settings_path.write_text(settings_path.read_text().replace("= 3600", "= 0"))
    execute_requests(definitions, instance, evaluate_sensor(definitions, instance))
    manifest = read_manifest(project)
    assert manifest["identity"].drop_nulls().n_unique() == 4
    assert manifest.filter(source="slow.png")["identity"].item()


def test_run_key_changes_only_with_the_project(project, definitions, instance):
    run_keys = [evaluate_sensor(definitions, instance)[0].run_key for _ in range(2)]
    assert run_keys[0] == run_keys[1]  # so Dagster does not repeat a failed run
    (project / "corrections.csv").touch()
    assert evaluate_sensor(definitions, instance)[0].run_key != run_keys[0]


def test_sensor_waits_for_the_projects_runs_only(project, definitions, instance):
    user_run = create_started_run(instance, "a_job_of_the_user")
    assert isinstance(evaluate_sensor(definitions, instance), list)
    with lock_project(project):
        assert "in progress" in evaluate_sensor(definitions, instance).skip_message

    run = create_started_run(instance, "clean")
    with mark_run_alive(project, run.run_id):
        assert "in progress" in evaluate_sensor(definitions, instance).skip_message
    (project / "stages/.locks" / f"run_{run.run_id}").touch()  # as a killed process leaves it
    assert isinstance(evaluate_sensor(definitions, instance), list)
    assert instance.get_run_ids() == [user_run.run_id]


def test_schedule_backfills_what_is_outdated_or_unreported(definitions, instance):
    execute_requests(definitions, instance, evaluate_schedule(definitions, instance))
    assert "up to date" in evaluate_schedule(definitions, instance).skip_message
    instance.wipe_assets([dg.AssetKey("quality_labels")])
    assert isinstance(evaluate_schedule(definitions, instance), list)


def start_schedule_in_the_past(instance, name):
    """The daemon then launches the missed tick at once, and not at the next full minute."""
    location = RegisteredCodeLocationOrigin(LOCATION_NAME)
    origin = RemoteInstigatorOrigin(RemoteRepositoryOrigin(location, REPOSITORY_NAME), name)
    data = ScheduleInstigatorData(EVERY_MINUTE, start_timestamp=time.time() - 90)
    state = InstigatorState(origin, InstigatorType.SCHEDULE, InstigatorStatus.RUNNING, data)
    return instance.add_instigator_state(state)


def start_sensor(url, name):
    location = f'repositoryName: "{REPOSITORY_NAME}", repositoryLocationName: "{LOCATION_NAME}"'
    selector = f'sensorSelector: {{ {location}, sensorName: "{name}" }}'
    response = run_graphql_query(url, f"mutation {{ startSensor({selector}) {{ __typename }} }}")
    assert response["startSensor"]["__typename"] == "Sensor"


def test_daemon_launches_the_runs_of_the_schedule_and_the_sensor(project, photos, instance):
    scan_photos(project, settings={"watch.schedule": EVERY_MINUTE, "watch.interval_seconds": 1})
    shorten_queue_interval(project)
    schedule_state = start_schedule_in_the_past(instance, "backfill")
    with start_webserver([BIN_DIRECTORY / "face-assets", "ui", project], project.parent) as url:
        [run] = wait_until(lambda: instance.get_runs(SUCCESSFUL_RUNS))
        assert run.tags["dagster/schedule_name"] == "backfill"
        assert len(read_manifest(project)) == 4

        instance.update_instigator_state(schedule_state.with_status(InstigatorStatus.STOPPED))
        (photos / "s1/2.png").unlink()
        start_sensor(url, "photos_changed")
        wait_until(lambda: len(read_manifest(project)) == 3)
        assert instance.get_runs()[0].tags["dagster/sensor_name"] == "photos_changed"
