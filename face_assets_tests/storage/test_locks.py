import pytest

from face_assets.errors import ProjectBusyError
from face_assets.storage.locks import is_run_alive, lock_project, mark_run_alive


@pytest.mark.parametrize(
    ("held_shards", "requested_shards"),
    [(None, None), (None, ["shard_0"]), (["shard_0"], None), (["shard_0"], ["shard_1", "shard_0"])],
)
def test_overlapping_locks_conflict(tmp_path, held_shards, requested_shards):
    with (
        lock_project(tmp_path, held_shards),
        pytest.raises(ProjectBusyError),
        lock_project(tmp_path, requested_shards, wait=False),
    ):
        pass


def test_locks_on_different_shards_do_not_conflict(tmp_path):
    with lock_project(tmp_path, ["shard_0"]), lock_project(tmp_path, ["shard_1"], wait=False):
        pass


def test_run_is_alive_only_while_it_is_marked(tmp_path):
    with mark_run_alive(tmp_path, "first"):
        assert is_run_alive(tmp_path, "first") is True
        assert is_run_alive(tmp_path, "second") is None
    assert is_run_alive(tmp_path, "first") is None
