"""Recognition of files that the user deleted or that a program derived, by their paths."""

import re

import polars as pl

from face_assets.config import SETTINGS_FILE

SKIPPED_PROBLEM = "in a trash, snapshot or cache directory"
# Case-insensitive patterns for one or more components of a path.
TRASH_DIRECTORY_PATTERNS = (
    *map(re.escape, ("#recycle", "@Recycle", "$RECYCLE.BIN", "RECYCLER", ".recycle", ".dtrash")),
    r"\.Trash(es|-\d+)?",
    r"\.local/share/Trash",
    r"[#.~]snapshots?",
    *map(re.escape, ("@Recently-Snapshot", ".zfs", ".stversions")),
)
CACHE_DIRECTORY_PATTERNS = (
    *map(re.escape, ("@eaDir", ".@__thumb", "@__thumb", ".wdmc", ".thumbnails", ".thumbs")),
    *map(re.escape, ("__MACOSX", ".AppleDouble", ".Spotlight-V100", ".TemporaryItems")),
    *map(re.escape, ("System Volume Information", ".dropbox.cache", ".cache", ".git")),
    r"\.ipynb_checkpoints",
    r"[^/]+\.lrdata",
    r"[^/]+\.photoslibrary/(resources|private|scopes)",
)
ANDROID_TRASH_FILE_PREFIX = r"\.trashed-\d+-"
# Beside a project's settings file. They hold crops, which may be of people forgotten since.
PROJECT_OUTPUT_PATTERN = r"(dataset|stages|\.dataset\.[^/]+)/"


def mark_system_files(listing: pl.DataFrame) -> pl.DataFrame:
    """Set `problem` to SKIPPED_PROBLEM in trash, snapshot, cache and project output directories."""
    directory_pattern = "|".join([*TRASH_DIRECTORY_PATTERNS, *CACHE_DIRECTORY_PATTERNS])
    path_pattern = f"(?i)(^|/)(({directory_pattern})/|{ANDROID_TRASH_FILE_PREFIX})"
    is_system_file = pl.col("source").str.contains(path_pattern)
    is_settings_file = ("/" + listing["source"]).str.ends_with(f"/{SETTINGS_FILE}")
    project_roots = listing["source"].filter(is_settings_file).str.strip_suffix(SETTINGS_FILE)
    if len(project_roots):
        root_pattern = "|".join(project_roots.str.escape_regex())
        output_pattern = f"^({root_pattern}){PROJECT_OUTPUT_PATTERN}"
        is_system_file |= pl.col("source").str.contains(output_pattern)
    problem = pl.when(is_system_file).then(pl.lit(SKIPPED_PROBLEM)).otherwise("problem")
    return listing.with_columns(problem=problem)
