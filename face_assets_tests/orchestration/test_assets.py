"""What `clean` records in the project's instance."""

from pathlib import Path

import dagster as dg
import pytest
from PIL import Image

import face_assets
from face_assets.orchestration import checks
from face_assets.pipeline import build_pipeline
from face_assets.publishing.invariants import INVARIANTS
from face_assets_tests.support.projects import read_all_bytes, run_clean


@pytest.fixture(scope="module")
def orl_instance(orl_project):
    with dg.DagsterInstance.from_config(str(orl_project / "dagster")) as instance:
        yield instance


def test_each_shard_has_metadata_and_a_link_to_its_contact_sheet(orl_instance, orl_project):
    pipeline = build_pipeline(2)
    for stage in [*pipeline.rounds[0].labels.lineage, pipeline.dataset]:
        if not stage.function.is_asset:
            continue
        records = orl_instance.fetch_materializations(dg.AssetKey(stage.key.split("/")), 10).records
        assert len(records) == (3 if stage.is_partitioned else 1)
        for record in records:
            metadata = record.asset_materialization.metadata
            assert {"dropped", "seconds", "dagster/column_schema"} <= metadata.keys()
            if stage.is_partitioned:
                contact_sheet_path = Path(metadata["contact_sheet"].value)
                assert contact_sheet_path.is_relative_to(orl_project)
                assert Image.open(contact_sheet_path).format == "JPEG"


def test_event_log_has_plots_and_no_face_images(orl_project):
    event_log = read_all_bytes(orl_project / "dagster")
    assert b"data:image/svg" in event_log
    assert b"data:image/jpeg" not in event_log


def test_data_version_is_the_input_hash(orl_instance, orl_project):
    event = orl_instance.get_latest_materialization_event(dg.AssetKey("dataset"))
    data_version = event.asset_materialization.tags["dagster/data_version"]
    assert data_version == face_assets.open_project(orl_project).read_dataset_version()


def test_checks_pass_and_telemetry_is_off(orl_instance):
    assert not orl_instance.telemetry_enabled
    [run] = orl_instance.get_runs()
    entries = orl_instance.all_logs(run.run_id, dg.DagsterEventType.ASSET_CHECK_EVALUATION)
    results = [entry.dagster_event.event_specific_data.passed for entry in entries]
    assert results == [True] * (len(INVARIANTS) + 1)  # and the estimated errors


def test_warning_of_a_check_does_not_fail_clean(project, photos, instance, monkeypatch):
    monkeypatch.setattr(checks, "check_estimated_errors", lambda _store: (False, {}))
    run_clean(photos, project)
    [run_id] = instance.get_run_ids()
    entries = instance.all_logs(run_id, dg.DagsterEventType.ASSET_CHECK_EVALUATION)
    evaluations = [entry.dagster_event.event_specific_data for entry in entries]
    assert [each.severity.name for each in evaluations if not each.passed] == ["WARN"]
