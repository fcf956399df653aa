"""Selection of the `Source` implementation for a location."""

from collections.abc import Sequence
from pathlib import Path

from face_assets.sources.base import Source
from face_assets.sources.containers.expansion import ExpandedSource
from face_assets.sources.directory import DirectorySource
from face_assets.sources.recordio import RecordIOSource, is_recordio_file
from face_assets.sources.remote.object_store import ObjectStoreSource
from face_assets.sources.remote.prefetching import RemoteSource
from face_assets.utils.locations import Location


def open_source(
    location: Location,
    excluded_paths: Sequence[Path] = (),
    include_system_directories: bool = False,
    cache_directory: Path | None = None,
) -> Source:
    """Return the source at `location`, which need not exist until its files are listed.

    Args:
        excluded_paths: Local files and directories to omit from the listing.
        include_system_directories: Whether to read the files in trash and cache directories.
        cache_directory: For the seek indices of compressed archives. It is created on demand, but
            only if its parent exists.
    """
    if isinstance(location, str):
        return RemoteSource(
            ObjectStoreSource(location), include_system_directories, cache_directory
        )
    if is_recordio_file(location):
        return RecordIOSource(location)
    files = DirectorySource(location, excluded_paths)
    return ExpandedSource(files, include_system_directories, cache_directory)
