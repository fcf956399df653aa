import pytest

from face_assets.publishing.file_inventory import find_foreign_files
from face_assets_tests.publishing.datasets import publish_dataset


@pytest.mark.parametrize("is_list_damaged", [False, True])
def test_only_files_that_a_user_added_are_foreign(tmp_path, is_list_damaged):
    publish_dataset(tmp_path, Ann=2)
    for name in (".stage.json", ".pictures.json", "faces/.DS_Store", "faces/Ann/notes.txt"):
        (tmp_path / name).touch()
    (tmp_path / "faces/link").symlink_to(tmp_path / "report")
    if is_list_damaged:
        (tmp_path / ".contents.json").write_text("[")
    assert find_foreign_files(tmp_path).to_list() == ["faces/Ann/notes.txt", "faces/link"]
