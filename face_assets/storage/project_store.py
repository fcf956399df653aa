"""Access to one project's settings, source and registries."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

import polars as pl
from more_itertools import always_iterable

from face_assets.config import Settings, read_settings
from face_assets.errors import InputError, OutdatedOutputError
from face_assets.sources.base import Source, format_source_name
from face_assets.sources.combined import combine_sources, name_locations
from face_assets.sources.factory import open_source
from face_assets.storage.atomic import PRIVATE_MODE, write_atomically
from face_assets.storage.damage import report_damaged_output
from face_assets.storage.face_registry import FaceRegistry
from face_assets.storage.file_index import FileIndex
from face_assets.storage.forgotten_registry import ForgottenRegistry
from face_assets.storage.layout import ProjectLayout
from face_assets.utils.locations import Location, parse_location

ARCHIVE_CACHE_NAME = "archives"  # a directory under stages/


class ProjectStore:
    """One run's view of a project: the settings and the file index are read only once."""

    def __init__(self, root: Path) -> None:
        self.layout = ProjectLayout(root)
        self.settings = read_settings(self.layout.settings_path)
        self.file_index = FileIndex(self.layout.file_index_path)
        self.face_registry = FaceRegistry(self.layout.face_registry_path)
        self.forgotten = ForgottenRegistry(self.layout.forgotten_directory)

    @cached_property
    def sources(self) -> dict[str, Source]:
        """Each source of the setting `photos`, by its name."""
        return open_project_sources(self.layout, self.settings.photos, self.settings)

    @cached_property
    def source(self) -> Source:
        """All of `sources` as one."""
        return combine_sources(self.sources)

    @cached_property
    def excluded_sources(self) -> dict[str, Source]:
        """Each source of the setting `exclude`, by its name."""
        return open_project_sources(self.layout, self.settings.exclude, self.settings)

    @property
    def indexed_source_names(self) -> list[str]:
        """The names of the sources at the last scan."""
        return self.file_index.read_source_prefixes() or list(self.sources)[:1]

    @property
    def is_aligned(self) -> bool:
        return self.settings.aligned or self.source.is_aligned

    def create_directories(self) -> None:
        for directory in (self.layout.stages_directory, self.layout.registries_directory):
            directory.mkdir(PRIVATE_MODE, exist_ok=True)

    def read_manifest(
        self, columns: list[str] | None = None, predicate: pl.Expr | bool = True
    ) -> pl.DataFrame:
        path = self.layout.manifest_path
        if not path.exists():
            raise OutdatedOutputError(
                f"{self.layout.root} has no dataset yet: run `face-assets clean` first."
            )
        with report_damaged_output(path):
            rows = pl.scan_parquet(path, glob=False).filter(predicate)
            return rows.select(columns or "*").collect()

    def list_candidate_names(self, photo: str) -> list[str]:
        """Return the values of `source` that `photo` may refer to, the most likely one first.

        `photo` is interpreted as a path or URL first, and then as a name within the source.
        """
        is_prefixed = bool(self.file_index.read_source_prefixes())
        paths = [
            Path(source_name if is_prefixed else "", path)
            for source_name, source in self.sources.items()
            for path in _list_relative_paths(photo, source.location)
        ]
        return [format_source_name(os.fsencode(path)) for path in [*paths, Path(photo)]]

    def get_retraining_request(self) -> str:
        """Return a token that changes with each call of `request_retraining`."""
        path = self.layout.retraining_request_path
        return path.read_text() if path.exists() else ""

    def request_retraining(self) -> None:
        with write_atomically(self.layout.retraining_request_path) as partial_path:
            partial_path.write_text(datetime.now(UTC).isoformat())

    def list_external_dagster_homes(self) -> list[Path]:
        """Return the homes outside the project in which the first revision stored face images."""
        entries = self.layout.external_dagster_homes_directory.glob("[!.]*")
        return [Path(os.fsdecode(entry.read_bytes())) for entry in entries]


def parse_locations(locations: Location | Sequence[str], base_directory: Path) -> list[Location]:
    """Return the locations of a setting that holds one or a list."""
    return [parse_location(each, base_directory) for each in always_iterable(locations) if each]


def open_project_sources(
    layout: ProjectLayout, locations: Location | Sequence[str], settings: Settings
) -> dict[str, Source]:
    """Return the sources at `locations` by their names."""
    parsed = parse_locations(locations, layout.root)
    return {
        name: open_project_source(layout, location, settings)
        for name, location in name_locations(parsed).items()
    }


def open_project_source(layout: ProjectLayout, location: Location, settings: Settings) -> Source:
    """Return the source at `location`, relative to the root, without the project's own files."""
    location = parse_location(location, layout.root)
    owned_paths = layout.list_owned_paths()
    if isinstance(location, Path):
        resolved_location = location.resolve()
        is_root = resolved_location == layout.root.resolve()
        if is_root or any(map(resolved_location.is_relative_to, owned_paths)):
            raise InputError(
                f"The project would write to the photos in {location}: choose another directory."
            )
    # A gzip seek index holds fragments of photos, which may be forgotten ones.
    has_forgotten_photos = layout.forgotten_directory.exists()
    cache_directory = layout.stages_directory / ARCHIVE_CACHE_NAME
    return open_source(
        location,
        [layout.root, *owned_paths],
        settings.include_system_directories,
        cache_directory=None if has_forgotten_photos else cache_directory,
    )


def _list_relative_paths(photo: str, location: Location) -> Iterator[Path]:
    """Yield the paths within `location` that `photo` may denote."""
    if isinstance(location, str):
        if photo.startswith(f"{location}/"):
            yield Path(photo.removeprefix(f"{location}/"))
        return
    absolute_path = Path(os.path.abspath(photo))
    resolved_path = absolute_path.parent.resolve() / absolute_path.name  # it may be a link
    for path, directory in [(absolute_path, location), (resolved_path, location.resolve())]:
        with suppress(ValueError):  # `path` is not in `directory`
            yield path.relative_to(directory)
