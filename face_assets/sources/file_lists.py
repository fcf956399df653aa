"""The list of files that a cleaned edition of a training set kept."""

from pathlib import Path

import polars as pl

from face_assets.errors import InputError
from face_assets.schemas import parse_label

NUMERIC_LABEL_SUFFIX = r"[\s,;]+\d+\s*$"


def read_kept_sources(path: Path, sources: pl.Series) -> pl.Series:
    """Return those of `sources` that the file lists, one a line, each with an optional label."""
    listed_files = pl.DataFrame({"source": _read_paths(path)}).with_row_index("line", 1)
    # `sources` may be a subset of the training set, so lines for other labels are ignored.
    labels = sources.to_frame("source").select(parse_label()).to_series()
    kept_files = listed_files.filter(parse_label().is_in(labels.implode()))
    if kept_files.is_empty():
        raise InputError(
            f"{path} lists no file of the source: write one path a line, such as {sources[0]}"
        )
    unknown_files = kept_files.filter(~pl.col("source").is_in(sources.implode()))
    if len(unknown_files):
        line_number, source = unknown_files.row(0)
        raise InputError(f"{path}, line {line_number}: the source has no file {source}")
    return kept_files["source"]


def _read_paths(path: Path) -> pl.Series:
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8.") from error
    return (
        pl.Series(text.splitlines(), dtype=pl.String)
        .str.replace_all("\\", "/", literal=True)
        .str.replace(NUMERIC_LABEL_SUFFIX, "")
        .str.strip_chars()
        .str.strip_chars('"')
        .str.strip_prefix("./")
    )
