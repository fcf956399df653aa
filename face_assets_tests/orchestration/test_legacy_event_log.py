"""Projects of the first revision have contact sheets in their event logs."""

import shutil

import dagster as dg
import pytest

from face_assets.storage.layout import ProjectLayout
from face_assets_tests.orchestration.legacy_events import LEGACY_PIXELS, record_legacy_run
from face_assets_tests.support.projects import read_all_bytes, run_clean, run_cli

CELERY_CONFIG = """
storage: {postgres: {postgres_url: {env: FACE_ASSETS_POSTGRES}}}
run_launcher:
  module: dagster_celery.launcher
  class: CeleryRunLauncher
  config: {broker: {env: FACE_ASSETS_REDIS}}
"""


@pytest.fixture
def legacy_layout(project, photos):
    """A cleaned project that has the marker. It is outdated, so `forget` does not rebuild it."""
    run_clean(photos, project)
    assert run_cli("scan", project, "--set", "merge.max_passes=8") == 0
    layout = ProjectLayout(project)
    layout.legacy_event_log_marker_path.touch()
    return layout


def create_external_home(layout, home):
    home.mkdir()
    (home / "dagster.yaml").write_text("telemetry: {enabled: false}")
    layout.external_dagster_homes_directory.mkdir(exist_ok=True)
    (layout.external_dagster_homes_directory / home.name).write_text(str(home))
    return dg.DagsterInstance.from_config(str(home))


def test_forget_erases_contact_sheets_from_every_instance(tmp_path, legacy_layout, instance):
    [clean_run_id] = instance.get_run_ids()
    record_legacy_run(instance)
    with create_external_home(legacy_layout, tmp_path / "external") as external_instance:
        record_legacy_run(external_instance)
        external_instance.wipe_assets([dg.AssetKey("aligned_faces")])
    create_external_home(legacy_layout, tmp_path / "deleted").dispose()
    shutil.rmtree(tmp_path / "deleted")

    assert run_cli("scan", legacy_layout.root) == 0  # nothing is forgotten yet
    for home in (legacy_layout.dagster_home, tmp_path / "external"):
        assert LEGACY_PIXELS.encode() in read_all_bytes(home)
    assert run_cli("forget", legacy_layout.root, "--photo", "s1/1.png") == 0
    assert LEGACY_PIXELS.encode() not in read_all_bytes(tmp_path)
    assert instance.get_run_ids() == [clean_run_id]
    assert not legacy_layout.legacy_event_log_marker_path.exists()


def test_unreachable_event_log_fails_forget_and_is_erased_later(tmp_path, legacy_layout, capsys):
    project = legacy_layout.root
    with create_external_home(legacy_layout, tmp_path / "external") as external_instance:
        record_legacy_run(external_instance)
    database_path = tmp_path / "external/history/runs.db"
    database_content = database_path.read_bytes()
    database_path.write_bytes(b"not a database" * 100)
    assert run_cli("forget", project, "--photo", "s1/1.png") == 1
    assert f"may remain in the event log at {tmp_path / 'external'}" in capsys.readouterr().err
    assert run_cli("scan", project) == 0
    assert "may remain in the event log" in capsys.readouterr().err

    database_path.write_bytes(database_content)
    run_clean(tmp_path / "photos", project)
    assert LEGACY_PIXELS.encode() not in read_all_bytes(tmp_path)

    with dg.DagsterInstance.from_config(str(legacy_layout.dagster_home)) as instance:
        record_legacy_run(instance)
    legacy_layout.legacy_event_log_marker_path.touch()
    assert run_cli("export", project, "--format=folders", "--to", tmp_path / "export") == 0
    assert LEGACY_PIXELS.encode() not in read_all_bytes(tmp_path)


def test_celery_config_is_replaced_and_forget_names_its_postgres_log(legacy_layout, capsys):
    project = legacy_layout.root
    (project / "dagster/dagster.yaml").write_text(CELERY_CONFIG)
    assert run_cli("scan", project) == 0
    assert "no longer uses Celery" in capsys.readouterr().err
    assert "celery" not in (project / "dagster/dagster.yaml").read_text()

    assert run_cli("forget", project, "--photo", "s1/1.png") == 1
    assert "drop the database that FACE_ASSETS_POSTGRES named" in capsys.readouterr().err
    (project / "dagster/dagster.celery.yaml").unlink()
    assert run_cli("scan", project) == 0
    assert not legacy_layout.legacy_event_log_marker_path.exists()
