"""The paths within a project directory."""

import re
from pathlib import Path

from face_assets.config import SETTINGS_FILE
from face_assets.errors import InputError
from face_assets.storage.atomic import get_write_paths

# A query separator, a percent escape, or the surrogate that stands for a byte that is not UTF-8.
URL_UNSAFE_PATTERN = r"\?|%[0-9a-fA-F]{2}|[\ud800-\udfff]"


class ProjectLayout:
    """Paths only: constructing a layout reads and creates nothing."""

    def __init__(self, root: Path) -> None:
        self.root = root.absolute()
        self.settings_path = self.root / SETTINGS_FILE
        self.corrections_path = self.root / "corrections.csv"
        self.lock_path = self.root / ".face-assets.lock"
        self.dagster_home = self.root / "dagster"

        self.stages_directory = self.root / "stages"
        self.locks_directory = self.stages_directory / ".locks"

        self.dataset_directory = self.root / "dataset"
        self.manifest_path = self.dataset_directory / "manifest.parquet"

        # The registries are the state that cannot be rebuilt from the photos.
        registries = self.root / "ledgers"
        self.registries_directory = registries
        self.file_index_path = registries / "shards.parquet"
        self.face_registry_path = registries / "faces.parquet"
        self.identity_registry_path = registries / "identities.parquet"
        self.label_registry_path = registries / "labels.json"
        self.correction_targets_path = registries / "corrections.json"
        self.export_registry_directory = registries / "exports"
        self.forgotten_directory = registries / "forgotten"
        self.external_dagster_homes_directory = registries / "instances"
        self.retraining_request_path = registries / "retrain.txt"
        self.removal_permit_path = registries / "allow_removal"  # exists until the next dataset
        self.migration_marker_path = registries / "revision_2"
        self.legacy_event_log_marker_path = registries / "event_log_has_faces"

    def list_owned_directories(self) -> list[Path]:
        return [
            self.dagster_home,
            self.dataset_directory,
            self.registries_directory,
            self.stages_directory,
        ]

    def list_owned_paths(self) -> list[Path]:
        """Return every top-level path that the project writes, under the resolved root.

        This includes temporary paths and link targets. Any other path in the root is the user's.
        """
        resolved = ProjectLayout(self.root.resolve())
        written_paths = [resolved.settings_path, *resolved.list_owned_directories()]
        owned_paths = [resolved.lock_path, *written_paths]
        for path in written_paths:
            owned_paths += get_write_paths(path)
        return list(dict.fromkeys(owned_paths))

    def contains_path(self, path: Path) -> bool:
        return path.resolve().is_relative_to(self.root.resolve())


def check_project_path(root: Path) -> None:
    """Dagster puts the path into a database URL unescaped, and would write outside the project."""
    resolved_root = str(root.resolve())
    if match := re.search(URL_UNSAFE_PATTERN, resolved_root):
        raise InputError(
            f"The project path {resolved_root!a} contains {match[0]!a}, which Dagster's "
            "database cannot open: choose a path without it."
        )
