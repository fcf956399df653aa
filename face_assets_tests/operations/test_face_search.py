"""The stored index of `search_faces` follows the dataset."""

import pytest

from face_assets import open_project
from face_assets.operations import face_search, search_index
from face_assets_tests.support.direct_runs import run_direct_clean
from face_assets_tests.support.photos import save_people


def test_the_index_is_reused_and_follows_damage_corrections_and_forget(monkeypatch, tmp_path):
    photos, root = tmp_path / "photos", tmp_path / "project"
    save_people(photos, [1, 2, 3], [1, 2, 3])
    run_direct_clean(photos, root, "--set", "rounds=1")
    project = open_project(root)
    index_directory = root / "stages" / search_index.INDEX_DIRECTORY_NAME

    def search_in_new_process():
        face_search._open_searcher.cache_clear()
        return project.search_faces(photos / "s1/1.png")

    matches = search_in_new_process()
    assert matches["rank"].to_list() == [1, 2, 3]
    assert matches["source"][0] == "s1/1.png"
    with monkeypatch.context() as patched:
        patched.setattr(search_index, "write_identity_index", pytest.fail)
        assert search_in_new_process().equals(matches)

    [embeddings_path] = index_directory.glob("*/embeddings.npy")
    embeddings_path.write_bytes(embeddings_path.read_bytes()[:200])
    assert search_in_new_process().equals(matches)

    first, second, third = matches["identity"]
    (root / "corrections.csv").write_text(f"action,face,target\nmerge,{second},{third}\n")
    run_direct_clean(photos, root)
    assert len(project.search_faces(photos / "s1/1.png")) == 2

    project.forget_identity(first)
    assert not index_directory.exists()
    [remaining] = project.search_faces(photos / "s1/1.png")["identity"]
    assert remaining in (second, third)
