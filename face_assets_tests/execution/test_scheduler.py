from concurrent.futures import CancelledError
from dataclasses import replace

import pytest

from face_assets.execution import executors
from face_assets.execution.scheduler import StageGroup
from face_assets.execution.stage import Stage
from face_assets_tests.execution.toy_pipeline import CONCATENATED, READ, TEXTS, TRUNCATED

SHARDS = ["shard_00000", "shard_00001", "shard_00002"]


def replace_function_fields(stage, **fields):
    return Stage(stage.key, replace(stage.function, **fields), **stage.inputs)


def test_cancellation_keeps_the_finished_shards(project, monkeypatch):
    monkeypatch.setattr(executors, "CONCURRENT_SHARD_COUNT", 1)
    scheduler = project.create_scheduler()

    def cancel_in_second_shard(task, **inputs):
        report = READ.function.build_output(task, **inputs)
        if task.shard == SHARDS[1]:
            scheduler.cancel_run()
        task.check_cancelled()
        return report

    stage = replace_function_fields(READ, build_output=cancel_in_second_shard)
    with pytest.raises(CancelledError):
        scheduler.run_stage(stage, SHARDS)
    assert [path.name for path in project.open_output(READ).directory.iterdir()] == SHARDS[:1]
    assert project.run_stages(READ) == {"read": SHARDS[1:]}


def test_failed_build_keeps_the_previous_output(project):
    def write_and_fail(task, **inputs):
        READ.function.build_output(task, **inputs)
        raise ZeroDivisionError

    project.run_stages()
    project.write_input("a.txt", "changed")
    with pytest.raises(ZeroDivisionError):
        project.run_stages(replace_function_fields(READ, build_output=write_and_fail))
    assert project.open_output(READ).read_table(TEXTS, SHARDS[0])["text"].item() == "aaa"


def test_first_outdated_group_has_only_the_outdated_shards(project):
    def find_outdated_group():
        return project.create_scheduler().find_outdated_group(CONCATENATED.lineage)

    project.run_stages()
    assert find_outdated_group() is None
    project.write_input("b.txt", "changed")
    assert find_outdated_group() == StageGroup([READ, TRUNCATED], SHARDS[1:2])
    project.run_stages(TRUNCATED)
    assert find_outdated_group() == StageGroup([CONCATENATED], SHARDS)


def test_stage_is_skipped_with_its_first_input(project):
    disabled_stage = replace_function_fields(TRUNCATED, is_enabled=lambda _stage, _cache: False)
    last_stage = Stage("concatenated", CONCATENATED.function, texts=disabled_stage)
    assert project.run_stages(last_stage) == {"read": SHARDS}


def test_stage_that_is_no_asset_is_run_by_its_reader(project):
    hidden_stage = replace_function_fields(READ, is_asset=False)
    reader = Stage("concatenated", CONCATENATED.function, texts=hidden_stage)
    assert project.create_scheduler().run_stage(reader, SHARDS) == ["all"]
    assert project.open_output(reader).read_table(TEXTS)["text"].to_list() == ["aaa", "bbb", "ccc"]
