import stat

import pytest

from face_assets.storage.atomic import get_write_paths, recover_interrupted_write, write_atomically


def test_failed_write_leaves_only_the_previous_file(tmp_path):
    path = tmp_path / "table"
    path.write_text("previous")
    with pytest.raises(OSError, match="disk full"), write_atomically(path) as partial_path:
        partial_path.write_text("incomplete")
        raise OSError("disk full")
    assert path.read_text() == "previous"
    assert list(tmp_path.iterdir()) == [path]


def test_directory_is_replaced_through_a_link_and_keeps_its_mode(tmp_path):
    target = tmp_path / "target"
    (target / "previous").mkdir(parents=True)
    target.chmod(0o750)
    (tmp_path / "link").symlink_to(target)
    with write_atomically(tmp_path / "link") as partial_path:
        (partial_path / "new").mkdir(parents=True)
    assert list(target.iterdir()) == [target / "new"]
    assert stat.S_IMODE(target.stat().st_mode) == 0o750


def test_write_interrupted_between_renames_is_rolled_back(tmp_path):
    target, partial_path, backup_path = get_write_paths(tmp_path / "dataset")
    (backup_path / "previous").mkdir(parents=True)
    (partial_path / "new").mkdir(parents=True)
    recover_interrupted_write(target)
    assert sorted(tmp_path.rglob("*")) == [target, target / "previous"]
