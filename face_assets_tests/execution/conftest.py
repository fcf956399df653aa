import pytest

from face_assets_tests.execution.toy_pipeline import ToyProject


@pytest.fixture
def project(tmp_path):
    return ToyProject(tmp_path)
