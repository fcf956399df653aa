import json

from face_assets.publishing.run_record import compare_manifests, read_run_record
from face_assets_tests.publishing.datasets import RUN_RECORD, publish_dataset


def test_the_stored_keys_are_the_documented_ones(tmp_path):
    publish_dataset(tmp_path, Ann=1)
    stored = json.loads((tmp_path / "run.json").read_text())
    assert stored["rounds"] == [{"number": 1, "faces": 9, "folders": 3, "training": ""}]
    assert {"corrections", "idle_corrections"} <= stored.keys()
    assert read_run_record(tmp_path) == RUN_RECORD


def test_changes_are_counted_against_the_previous_manifest(tmp_path):
    publish_dataset(tmp_path / "old", Ann=1, Bob=2)
    publish_dataset(tmp_path / "new", Ann=4)
    path = tmp_path / "new/manifest.parquet"
    changes = compare_manifests(tmp_path / "old/manifest.parquet", path)
    assert str(changes) == "3 faces added, 2 faces removed, 1 identities removed"
    assert compare_manifests(tmp_path / "missing.parquet", path) is None
