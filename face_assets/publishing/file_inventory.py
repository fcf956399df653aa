"""Listing a dataset directory, to tell its own files from foreign ones that a user added."""

import json
import os
from pathlib import Path

import polars as pl

from face_assets.errors import DamagedFileError, ProjectError
from face_assets.publishing.file_names import (
    CONTENTS_FILE,
    FACES_DIRECTORY,
    MANIFEST_FILE,
    NAMES_FILE,
    PICTURES_FILE,
    STAGE_RECORD_FILE,
)
from face_assets.publishing.published_crops import parse_crop_file
from face_assets.storage.damage import report_damaged_output
from face_assets.storage.tables import read_table

RESERVED_FILES = [MANIFEST_FILE, NAMES_FILE, CONTENTS_FILE, PICTURES_FILE, STAGE_RECORD_FILE]
# Identifies the dataset's own files if the manifest or the contents list is damaged.
OWN_PATH_PATTERN = r"""(?x) ^(
    (faces/[^/]+ | report/(rejected|kept)) / [0-9a-f]{20}_\d+ \. (jpg|png)
    | faces / shard_\d+ \.zip
    | models / (detector|recogniser) \.onnx
    | report / (index\.(html|js) | report\.(css|js) | gallery/\d+\.js)
    | run\.json
)$"""
# Interrupted writes, and the metadata files of file managers.
IGNORED_PATH_PATTERN = (
    r"(^|/)([^/]*\.face-assets\.partial|\.DS_Store|\._[^/]*|Thumbs\.db|desktop\.ini)$"
)


def list_files(directory: Path) -> pl.Series:
    """Return the relative path of every file, with non-UTF-8 bytes escaped."""
    root = os.path.join(os.fsencode(directory), b"")
    paths = []
    for parent, _, file_names in os.walk(root):
        prefix = os.path.join(parent, b"").removeprefix(root)
        paths += [(prefix + name).decode(errors="backslashreplace") for name in file_names]
    return pl.Series(paths, dtype=pl.String)


def subtract_values(values: pl.Series, excluded_values: pl.Series) -> pl.Series:
    return values.filter(~values.is_in(excluded_values.implode()))


def write_contents_list(dataset_directory: Path) -> None:
    """Record every path except the crops, which the manifest lists."""
    entries = [path for path in dataset_directory.iterdir() if path.name != FACES_DIRECTORY]
    paths = [path for entry in entries for path in (entry, *entry.rglob("*"))]
    relative_paths = [path.relative_to(dataset_directory).as_posix() for path in paths]
    (dataset_directory / CONTENTS_FILE).write_text(json.dumps(relative_paths))


def find_foreign_files(dataset_directory: Path) -> pl.Series:
    """Return the relative paths of the files and symbolic links that publishing did not write."""
    files = subtract_values(list_files(dataset_directory), pl.Series(RESERVED_FILES))
    try:
        files = subtract_values(files, _read_recorded_paths(dataset_directory))
    except DamagedFileError:
        files = files.filter(~files.str.contains(OWN_PATH_PATTERN))
    paths = pl.concat([files, _list_symbolic_links(dataset_directory)])
    return paths.filter(~paths.str.contains(IGNORED_PATH_PATTERN))


def check_no_foreign_files(dataset_directory: Path) -> None:
    """Raise if replacing `dataset_directory` would delete a user's file."""
    foreign_files = find_foreign_files(dataset_directory)
    if len(foreign_files):
        raise ProjectError(
            f"{dataset_directory / foreign_files[0]} is not part of the dataset, which is about "
            f"to be replaced: move it out (1 of {len(foreign_files):,} such files)."
        )


def _read_recorded_paths(dataset_directory: Path) -> pl.Series:
    crops = read_table(dataset_directory / MANIFEST_FILE, ["crop"])
    crop_paths = crops.select(parse_crop_file()).to_series()
    contents_path = dataset_directory / CONTENTS_FILE
    with report_damaged_output(contents_path):
        other_paths = json.loads(contents_path.read_bytes())
    return pl.concat([crop_paths, pl.Series(other_paths, dtype=pl.String)])


def _list_symbolic_links(dataset_directory: Path) -> pl.Series:
    """Replacing the dataset would leave the crops behind a linked directory orphaned."""
    paths = [*dataset_directory.glob("*"), *dataset_directory.glob("*/*")]
    links = [path.relative_to(dataset_directory).as_posix() for path in paths if path.is_symlink()]
    return pl.Series(links, dtype=pl.String)
