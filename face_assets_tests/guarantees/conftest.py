"""The product's guarantees, tested through its command and its documented files alone."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from face_assets_tests.support.direct_runs import bypass_dagster
from face_assets_tests.support.photos import save_people
from face_assets_tests.support.projects import (
    read_manifest,
    run_clean,
    run_cli,
)


@dataclass
class Workspace:
    root: Path
    photos: Path
    project: Path

    def run_clean(self, *options):
        """Return the exit status."""
        return run_cli("clean", self.photos, "--out", self.project, *options)

    def clean_photos(self, *options):
        assert self.run_clean(*options) == 0
        return read_manifest(self.project)


@pytest.fixture(scope="session")
def cleaned_template(tmp_path_factory):
    """Return a workspace's path and a copy of it. Its photos are links, so copies are unchanged."""
    directory = tmp_path_factory.mktemp("template")
    originals = save_people(directory / "originals", range(1, 7), range(1, 6))
    root = directory / "workspace"
    shutil.copytree(originals, root / "photos", copy_function=os.symlink)
    run_clean(root / "photos", root / "project", "--set", "shard_size=16")
    return root, root.rename(directory / "pristine")


@pytest.fixture
def workspace(cleaned_template):
    """Five photos each of people s1 to s6, cleaned in two shards."""
    root, pristine = cleaned_template
    shutil.copytree(pristine, root, symlinks=True)
    yield Workspace(root, root / "photos", root / "project")
    shutil.rmtree(root)


@pytest.fixture
def direct_runs():
    """For a guarantee that depends on the stages alone: the commands run them without Dagster."""
    with bypass_dagster():
        yield
