import dagster as dg
import pytest

from face_assets_tests.support.photos import save_people
from face_assets_tests.support.servers import create_scanned_project


@pytest.fixture
def photos(tmp_path):
    """Two photos each of two people."""
    return save_people(tmp_path / "photos", [1, 2], [1, 2])


@pytest.fixture
def project(tmp_path, photos):
    """`photos` in two shards, scanned and not cleaned."""
    create_scanned_project(tmp_path / "project", photos, 2, {"watch.settle_seconds": 0})
    return tmp_path / "project"


@pytest.fixture
def instance(project):
    with dg.DagsterInstance.from_config(str(project / "dagster")) as project_instance:
        yield project_instance
