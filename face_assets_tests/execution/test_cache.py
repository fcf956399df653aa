import shutil
from dataclasses import replace

import pytest

from face_assets.errors import OutdatedOutputError
from face_assets.execution.stage import Stage
from face_assets_tests.execution.toy_pipeline import CONCATENATED, READ, TEXTS, TRUNCATED

SHARDS = ["shard_00000", "shard_00001", "shard_00002"]
SHARD = SHARDS[1]  # of b.txt


@pytest.fixture(autouse=True)
def _first_run(project):
    assert project.run_stages() == {"read": SHARDS, "truncated": SHARDS, "concatenated": ["all"]}


def read_result(project):
    return project.open_output(CONCATENATED).read_table(TEXTS)["text"].to_list()


def read_previous_row_count(project):
    return project.open_output(READ).read_report(SHARD).counts["previous_rows"]


def overwrite_with_zeros(path):
    """Keep the file's size and mtime."""
    backup_path = shutil.copy2(path, path.with_name(".backup"))
    path.write_bytes(bytes(path.stat().st_size))
    shutil.copystat(backup_path, path)


def test_setting_that_no_stage_declares_rebuilds_nothing(project):
    project.write_settings("thorough = true")
    assert project.run_stages() == {}


def test_changed_setting_rebuilds_its_stage_and_the_downstream_stages(project):
    project.write_settings("candidates = 2")
    assert project.run_stages() == {"truncated": SHARDS, "concatenated": ["all"]}
    assert read_result(project) == ["aa", "bb", "cc"]


def test_changed_file_rebuilds_only_its_shard(project):
    project.write_input("b.txt", "changed")
    assert project.run_stages() == {"read": [SHARD], "truncated": [SHARD], "concatenated": ["all"]}
    assert read_result(project) == ["aaa", "changed", "ccc"]


def test_new_file_builds_only_its_new_shard(project):
    project.write_input("d.txt", "ddd")
    shards = ["shard_00003"]
    assert project.run_stages() == {"read": shards, "truncated": shards, "concatenated": ["all"]}


def test_rebuilt_output_with_equal_content_rebuilds_nothing_downstream(project):
    project.write_input("b.txt", "bbb\n")
    assert project.run_stages() == {"read": [SHARD]}


def test_previous_rows_are_offered_only_under_the_same_config(project):
    assert read_previous_row_count(project) == 0
    project.write_input("b.txt", "changed")
    project.run_stages()
    assert read_previous_row_count(project) == 1
    project.write_settings('precision = "f32"')
    assert project.run_stages() == {"read": SHARDS}
    assert read_previous_row_count(project) == 0


def test_new_version_rebuilds_a_stage_without_its_previous_rows(project):
    stage = Stage(READ.key, replace(READ.function, version=2), **READ.inputs)
    assert project.run_stages(stage) == {"read": SHARDS}
    assert read_previous_row_count(project) == 0


def test_changed_config_input_withholds_the_previous_rows(project):
    function = replace(TRUNCATED.function, config_inputs=("texts",))
    stage = Stage("configured", function, **TRUNCATED.inputs)
    project.run_stages(stage)
    project.write_input("b.txt", "changed")
    project.run_stages(READ)
    cache = project.create_scheduler().cache
    assert cache.find_record_with_same_config(TRUNCATED, SHARD)
    assert cache.find_record_with_same_config(stage, SHARDS[0])
    assert not cache.find_record_with_same_config(stage, SHARD)


def test_truncated_output_is_rebuilt_without_its_previous_rows(project):
    project.open_output(READ).get_table_path(TEXTS, SHARD).write_bytes(b"PAR1")
    assert project.run_stages() == {"read": [SHARD]}
    assert read_previous_row_count(project) == 0


def test_damage_that_keeps_size_and_mtime_is_found_by_hashing(project):
    cache = project.create_scheduler().cache
    assert not cache.discard_damaged_outputs(CONCATENATED.lineage)
    overwrite_with_zeros(project.open_output(READ).get_table_path(TEXTS, SHARD))
    assert project.run_stages() == {}
    assert cache.discard_damaged_outputs(CONCATENATED.lineage)
    assert project.run_stages() == {"read": [SHARD]}


def test_outdated_input_is_named(project):
    project.write_input("b.txt", "changed")
    with pytest.raises(OutdatedOutputError, match=f"read of {SHARD} is missing or outdated"):
        project.create_scheduler().run_stage(TRUNCATED, SHARDS)
