"""The supported container formats."""

import re

import polars as pl

from face_assets.sources.containers.base import Container
from face_assets.sources.containers.parquet_file import ParquetImages
from face_assets.sources.containers.tar_archive import TarArchive
from face_assets.sources.containers.zip_archive import ZipArchive
from face_assets.sources.video.container import VideoContainer

CONTAINER_FORMATS: tuple[type[Container], ...] = (
    ZipArchive,
    TarArchive,
    ParquetImages,
    VideoContainer,
)
CONTAINER_SUFFIX_PATTERN = "(?i:{})".format(
    "|".join(re.escape(suffix) for format in CONTAINER_FORMATS for suffix in format.suffixes)
)


def find_container_format(file_name: str) -> type[Container] | None:
    lowercase_name = file_name.lower()
    matches = (format for format in CONTAINER_FORMATS if lowercase_name.endswith(format.suffixes))
    return next(matches, None)


def match_member_names(container_name: str) -> pl.Expr:
    """Return whether each `source` names a member of this file, which may be no container."""
    container_format = find_container_format(container_name)
    if container_format is None:
        return pl.lit(False)
    return pl.col("source").str.starts_with(container_name + container_format.separator)


def parse_container_name(name: pl.Expr) -> pl.Expr:
    """Return each member's container. Null for a file, or if the container is the source itself."""
    separator_pattern = "|".join(re.escape(format.separator) for format in CONTAINER_FORMATS)
    return name.str.extract(f"(?s)^(.*{CONTAINER_SUFFIX_PATTERN})(?:{separator_pattern})")
