import pytest

from face_assets.config import SETTINGS_FILE
from face_assets.storage.migrations import migrate_project
from face_assets.storage.project_store import ProjectStore


@pytest.fixture
def store(tmp_path):
    """A project without a migration marker, with a directory under a legacy temporary name."""
    (tmp_path / SETTINGS_FILE).write_text('photos = "photos"')
    (tmp_path / ".dataset.old").mkdir()
    return ProjectStore(tmp_path)


def test_first_revision_project_is_migrated_once(store):
    layout = store.layout
    store.create_directories()
    layout.file_index_path.touch()
    migrate_project(store)
    assert layout.dataset_directory.is_dir()
    assert layout.legacy_event_log_marker_path.exists()

    layout.legacy_event_log_marker_path.unlink()
    migrate_project(store)
    assert not layout.legacy_event_log_marker_path.exists()


def test_new_project_is_not_treated_as_first_revision(store):
    migrate_project(store)
    store.layout.file_index_path.touch()
    migrate_project(store)
    assert (store.layout.root / ".dataset.old").exists()
    assert not store.layout.legacy_event_log_marker_path.exists()
