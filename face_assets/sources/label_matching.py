"""Matching the rows of a label file to the files of a source, however their paths are written."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

import polars as pl
from polars import col

from face_assets.errors import InputError
from face_assets.sources.label_files import SUFFIX_PATTERN, read_label_file

FRAME_PATTERN = r"#t=[\d.]+$"  # a row labels every frame of a video


class MatchedLabels(NamedTuple):
    labels: pl.DataFrame  # the `label` of each `source` that has a row
    unmatched_rows: pl.DataFrame  # schemas.UNMATCHED_LABELS
    label_column: str


def match_label_file(
    path: Path, label_column: str, sources: pl.Series, source_names: Sequence[str] = ()
) -> MatchedLabels:
    """Read a label file, and find each row's file among `sources`.

    A row may omit leading directories or have additional ones. If it still has no file, letter
    case and the suffix are ignored. An ambiguous row or file raises `InputError`.

    Args:
        source_names: Rows that name the source take precedence, so that one file can serve
            both train/ and val/. The names of several sources are part of `sources` already.
    """
    root_name = source_names[0] if len(source_names) == 1 else ""
    table = read_label_file(path, label_column)
    files = sources.to_frame("source").with_columns(
        file=col("source").str.replace(FRAME_PATTERN, "")
    )
    exact_rows = table.rows.with_columns(file="path").join(files, "file", "semi")
    matches = [exact_rows["line", "file"]]
    rows = table.rows.join(exact_rows, "line", "anti")
    free_files = files.select(col("file").unique()).join(exact_rows, "file", "anti")
    for is_lenient, prefix in product((False, True), dict.fromkeys((root_name, ""))):
        prefixed_rows = rows.filter(col("path").str.contains(prefix, literal=True))
        if prefixed_rows.is_empty():
            continue
        new_matches = _match_path_endings(
            prefixed_rows.select("line", parts=_split_path(col("path"), is_lenient)),
            free_files.with_columns(parts=_split_path(f"{prefix}/" + col("file"), is_lenient)),
            path,
        )
        matches.append(new_matches)
        rows = rows.join(new_matches, "line", "anti")
        free_files = free_files.join(new_matches, "file", "anti")

    labeled_files = pl.concat(matches).join(table.rows, "line").sort("line")
    if labeled_files.is_empty():
        raise InputError(
            f"{path} names no file of the source: line {rows['line'][0]} has "
            f"{rows['path'][0]!r}, and the source has files such as {sources[0]!r}."
        )
    labeled_files = labeled_files.unique(["file", "label"], keep="first", maintain_order=True)
    _check_one_label_per_file(labeled_files, path)
    labels = files.join(labeled_files, "file")["source", "label"]
    return MatchedLabels(labels, rows.sort("line"), table.label_column)


def _split_path(path: pl.Expr, is_lenient: bool) -> pl.Expr:
    path = path.str.normalize("NFC")
    if is_lenient:
        path = path.str.replace(f"{SUFFIX_PATTERN}$", "").str.to_lowercase()
    return path.str.extract_all(r"[^/\\]+").list.filter(pl.element() != ".")


def _match_path_endings(rows: pl.DataFrame, files: pl.DataFrame, path: Path) -> pl.DataFrame:
    """Return pairs of `line` and `file` in which one's `parts` end with all of the other's.

    Longer matches take precedence, and among those the paths of equal length.
    """
    matches = [pl.DataFrame(schema={"line": pl.Int64, "file": pl.String})]
    part_count = col("parts").list.len()
    lengths = set(pl.concat([rows["parts"], files["parts"]]).list.len().unique())
    for length in sorted(lengths - {0}, reverse=True):
        ending = col("parts").list.tail(length).list.join("/").alias("ending")
        is_whole, is_longer = part_count == length, part_count > length
        for is_row, is_file in (is_whole, is_whole), (is_whole, is_longer), (is_longer, is_whole):
            row_endings = rows.filter(is_row).select("line", ending)
            if row_endings.is_empty():
                continue
            file_endings = files.filter(is_file).select("file", ending)
            _check_one_file_per_row(row_endings, file_endings, path)
            pairs = row_endings.join(file_endings, "ending")["line", "file"]
            matches.append(pairs)
            rows = rows.join(pairs, "line", "anti")
            files = files.join(pairs, "file", "anti")
    return pl.concat(matches)


def _check_one_file_per_row(rows: pl.DataFrame, files: pl.DataFrame, path: Path) -> None:
    ambiguous_files = files.filter(col("ending").is_duplicated())
    ambiguous_rows = rows.join(ambiguous_files, "ending", "semi")
    if len(ambiguous_rows):
        line_number, ending = ambiguous_rows.sort("line").row(0)
        first_file, second_file = ambiguous_files.filter(ending=ending)["file"].sort()[:2]
        raise InputError(
            f"{path}, line {line_number}: the path matches both {first_file!r} and "
            f"{second_file!r}. Write each path in full, as these are."
        )


def _check_one_label_per_file(labeled_files: pl.DataFrame, path: Path) -> None:
    conflicts = labeled_files.filter(col("file").is_duplicated())
    if len(conflicts):
        first, second = conflicts.filter(file=conflicts["file"][0]).head(2).to_dicts()
        raise InputError(
            f"{path}: line {first['line']} labels {first['file']!r} as {first['label']!r}, and "
            f"line {second['line']} as {second['label']!r}. Keep one of them."
        )
