"""The labels that a container's format supplies, such as WebDataset's, across a listing."""

import polars as pl
from polars import col

from face_assets.sources.containers.formats import parse_container_name
from face_assets.sources.label_files import SUFFIX_PATTERN
from face_assets.sources.label_matching import FRAME_PATTERN

APPLE_DOUBLE_PATTERN = r"(^|/)\._[^/]*$"  # the attributes of a file, which macOS adds to a tar
SPLIT_PATTERN = r"(?i)^(train|validation|valid|val|test|dev)?"


def has_format_labels(listing: pl.DataFrame) -> bool:
    """Return whether a format labels most of the listed photos."""
    labels = _select_photos(listing)["label"]
    return labels.count() > labels.null_count()


def has_only_labeled_containers(listing: pl.DataFrame) -> bool:
    """Return whether a format labels most photos, and no photo lies outside such containers."""
    listing = listing.filter(col("problem").is_null())
    photos = _select_photos(listing)
    containers = photos.group_by(parse_container_name(col("source"))).agg(col("label").count())
    return has_format_labels(photos) and bool((containers["label"] > 0).all())


def parse_shard_series(container_name: pl.Expr) -> pl.Expr:
    """Return the directory and split, within which labels are consistent, as in `data/train`."""
    directory = container_name.str.extract("(?s)^(.*/)").fill_null("")
    split = container_name.str.extract("([^/]*)$").str.extract(SPLIT_PATTERN).fill_null("")
    return (directory + split).str.strip_suffix("/")


def _select_photos(listing: pl.DataFrame) -> pl.DataFrame:
    has_photo_name = col("source").str.contains(f"{SUFFIX_PATTERN}$|{FRAME_PATTERN}")
    is_photo = col("label").is_not_null() | has_photo_name
    return listing.filter(is_photo, ~col("source").str.contains(APPLE_DOUBLE_PATTERN))
