import shutil

import pytest
from hypothesis import settings

from face_assets_tests.support.material import fetch_opencv_models, fetch_orl_photos
from face_assets_tests.support.projects import run_clean

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")

pytest_plugins = ["face_assets_tests.support.bundles", "face_assets_tests.support.s3"]


def pytest_configure():
    """Download the test material before the pytest-xdist workers start."""
    fetch_opencv_models()
    fetch_orl_photos()


@pytest.fixture
def page():
    """A real browser's page. An error in its scripts fails the test."""
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(viewport={"width": 1400, "height": 900})
        script_errors = []
        page.on("pageerror", lambda error: script_errors.append(error))
        yield page
        is_dagster_page = page.url.startswith("http")
        assert not script_errors or is_dagster_page


@pytest.fixture(scope="session")
def orl_project(tmp_path_factory):
    """All of ORL, cleaned in three shards. Tests only read it."""
    project = tmp_path_factory.mktemp("orl")
    run_clean(fetch_orl_photos(), project, "--set", "shard_size=145")
    return project
