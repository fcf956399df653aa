"""The directory level that holds the names, as in train/<name>/ or <name>/<video>/.

Paths cannot tell <vendor>/<name>/ from <name>/<video>/. Faces can: the subdirectories of a name
show one person, and those of a vendor show different people.
"""

from itertools import count

import polars as pl
from polars import col

from face_assets.sources.containers.formats import CONTAINER_SUFFIX_PATTERN

ARCHIVE_PATTERN = f"([^/]){CONTAINER_SUFFIX_PATTERN}$"
# Of sibling directories, those that show their parent's most frequent person. It is about 0 under
# a vendor, and 0.25 under a name of which half of the subdirectories are wrong.
MIN_AGREEMENT = 0.2
MIN_COVERAGE = 0.5  # of the faces, which must lie at least as deep as a level


def _parse_directory(level: int) -> pl.Expr:
    """Return the directory of each `path` at `level`, from 1. Null for a shallower file."""
    return col("path").str.extract(rf"^((?:[^/]*/){{{level}}})").str.strip_suffix("/")


def parse_label_directory(level: int, depth: int = 0) -> pl.Expr:
    """Return the directory that names each `path` at `level`, or the one `depth` levels below it.

    An archive beside plain directories, as in Ann/ and backup.zip/Bob/, is not a level itself.
    """
    is_archive = _parse_directory(level).str.contains(ARCHIVE_PATTERN)
    is_skipped = is_archive & ~is_archive.all() & _parse_directory(level + 1).is_not_null()
    inner_directory = _parse_directory(level + depth + 1)
    return pl.when(is_skipped).then(inner_directory).otherwise(_parse_directory(level + depth))


def parse_directory_name(directory: pl.Expr) -> pl.Expr:
    """Return the last component, without the suffix of an archive."""
    return directory.str.extract("([^/]*)$").str.replace(ARCHIVE_PATTERN, "$1")


def find_label_level(faces: pl.DataFrame) -> int:
    """Return the level below the deepest one whose directories hold several people each.

    Args:
        faces: The `path` within the source, and a `cluster` that ignores labels, or null.
    """
    label_level = 1
    for level in count(1):
        nested_faces = faces.select(
            "cluster", parent=parse_label_directory(level), child=parse_label_directory(level, 1)
        ).drop_nulls()
        if len(nested_faces) <= MIN_COVERAGE * faces["cluster"].count():
            break
        agreement = _measure_agreement(nested_faces)
        if agreement is None:  # each directory has one subdirectory, so a deeper level decides
            continue
        if agreement >= MIN_AGREEMENT:
            break
        label_level = level + 1
    return label_level


def _measure_agreement(faces: pl.DataFrame) -> float | None:
    """Return None without siblings. One child of each parent is not counted: it agrees always."""
    children = faces.group_by("parent", "child").agg(col("cluster").mode().min())
    child_counts = children.group_by("parent", "cluster").len()
    parents = child_counts.group_by("parent").agg(
        agreeing_count=col("len").max() - 1, sibling_count=col("len").sum() - 1
    )
    sibling_count = parents["sibling_count"].sum()
    return float(parents["agreeing_count"].sum()) / float(sibling_count) if sibling_count else None
