"""A label file: a table of paths and labels, as CSV, TSV, Parquet or a text list."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import polars as pl
from more_itertools import chunked, first, locate, spy
from polars import col

from face_assets.errors import InputError
from face_assets.schemas import UNMATCHED_LABELS
from face_assets.sources.validation import require_file

ROW_SCHEMA = UNMATCHED_LABELS.schema  # `line`, `path` and `label`
SAMPLE_ROW_COUNT = 100  # from which the delimiter, the header and the columns are inferred
BATCH_ROW_COUNT = 2**16
TWO_COLUMNS_PROBLEM = "needs two columns, with a path and a label in each row."
WHITESPACE = " "
DELIMITERS = ("\t", ";", ",", "|", WHITESPACE)  # in order of precedence

SUFFIX_PATTERN = (
    r"\.(?i:jpe?g|jfif|png|bmp|gif|webp|tiff?|p[bgp]m|hei[cf]|avif|jxl|jp2|mpo"
    r"|dng|cr[23]|nef|arw|raf|orf|rw2|mp4|m4v|mov|mkv|avi|webm)"
)
PATH_PATTERN = re.compile(rf".*{SUFFIX_PATTERN}")
# In a text list, both the path and the label may contain spaces.
TEXT_ROW_PATTERN = re.compile(
    rf"""(.*?{SUFFIX_PATTERN}"?)\s+(.*) | (\S+)\s+(.*{SUFFIX_PATTERN}"?)""", re.VERBOSE
)
NUMBERS_PATTERN = re.compile(r"[-+.\d\s]+")
# Column names, in lower case and without separators.
PATH_NAME_PATTERN = re.compile(r"(image|img|photo|file|source)(file|path|name|id)*|(rel)?path")
LABEL_NAME_PATTERNS = [  # in order of precedence
    re.compile(rf"{stem}(id|name|label|index|idx)?")
    for stem in ("identity", "person", "subject", "label", "class", "(full)?name")
]

type Row = tuple[int, list[str]]  # the line number, and the cells


class LabelTable(NamedTuple):
    rows: pl.DataFrame  # ROW_SCHEMA, without the rows that lack a path or a label
    label_column: str  # its name, or its number from 1


def read_label_file(path: Path, label_column: str = "") -> LabelTable:
    """Return the file's paths and labels.

    Args:
        label_column: A name, or a number from 1. If empty, the column is inferred.
    """
    require_file(path, "a CSV, TSV, Parquet or text file of paths and labels")
    try:
        is_parquet = path.suffix.lower() in (".parquet", ".pq")
        rows, column_name = (_read_parquet if is_parquet else _read_text)(path, label_column)
    except UnicodeDecodeError as error:
        raise InputError(f'{path} is not UTF-8 text: save it as "CSV UTF-8".') from error
    except (pl.exceptions.PolarsError, OSError) as error:
        raise InputError(f"{path} cannot be read: {str(error).splitlines()[0]}") from error
    rows = rows.with_columns(col("path").str.strip_chars(), normalize_label(col("label")))
    rows = rows.filter(col("path") != "", col("label") != "")
    if rows.is_empty():
        raise InputError(f"{path} has no row with both a path and a label.")
    return LabelTable(rows, column_name)


def normalize_label(label: pl.Expr) -> pl.Expr:
    """Remove the differences that editors and spreadsheets introduce, such as 12.0 for 12."""
    return (
        label.str.normalize("NFC")
        .str.replace_all(r"\s+", " ")
        .str.replace_all("[\u2018\u2019]", "'")
        .str.strip_chars()
        .str.replace(r"^(-?\d+)\.0+$", "$1")
    )


def _read_parquet(path: Path, label_column: str) -> LabelTable:
    table = pl.scan_parquet(path, glob=False).select(
        pl.selectors.exclude(pl.selectors.nested(), pl.selectors.binary())
    )
    sample = table.head(SAMPLE_ROW_COUNT).cast(pl.String).fill_null("").collect()
    indices = _select_columns(path, sample.columns, sample.rows(), label_column)
    path_name, label_name = (sample.columns[index] for index in indices)
    rows = table.select(line=pl.row_index() + 1, path=path_name, label=label_name).fill_nan(None)
    return LabelTable(rows.collect().cast(ROW_SCHEMA), label_name)


def _read_text(path: Path, label_column: str) -> LabelTable:
    with path.open(encoding="utf-8-sig") as file:
        first_lines, lines = spy(file, SAMPLE_ROW_COUNT)
        if any("\0" in line for line in first_lines):
            raise InputError(f'{path} is not UTF-8 text: save it as "CSV UTF-8".')
        delimiter = max(DELIMITERS, key=lambda each: _score_delimiter(first_lines, each))
        sample, rows = spy(_split_lines(path, lines, delimiter), SAMPLE_ROW_COUNT)
        header, data_start = _find_header([cells for _, cells in sample])
        sample_cells = [cells for _, cells in sample[data_start:]]
        path_index, label_index = _select_columns(path, header, sample_cells, label_column)
        column_count = len(header) or len(first(sample_cells))
        if column_count < 2:
            raise InputError(f"{path} {TWO_COLUMNS_PROBLEM}")

        def select_cells(row: Row) -> tuple[int, str, str]:
            line_number, cells = row
            if any(cells[column_count:]):
                raise InputError(
                    f"{path}, line {line_number}: more than {column_count} columns. "
                    "Put quotes around text that contains the delimiter."
                )
            is_label_row = len(cells) > max(path_index, label_index) and cells != header
            return (
                (line_number, cells[path_index], cells[label_index])
                if is_label_row
                else (0, "", "")
            )

        batches = chunked(map(select_cells, islice(rows, data_start, None)), BATCH_ROW_COUNT)
        tables = [pl.DataFrame(batch, ROW_SCHEMA, orient="row") for batch in batches]
    column_name = first(header[label_index:], "") or str(label_index + 1)
    return LabelTable(pl.concat([ROW_SCHEMA.to_frame(), *tables]), column_name)


def _split_lines(path: Path, lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    """Yield the rows that are neither empty nor comments."""
    if delimiter == WHITESPACE:
        rows: Iterator[Row] = enumerate(map(_split_text_line, lines), 1)
    else:
        rows = _split_csv_lines(path, lines, delimiter)
    return (row for row in rows if any(row[1]) and not _is_comment(row[1]))


def _split_csv_lines(path: Path, lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line_number = 1
    try:
        for cells in reader:
            yield line_number, [cell.strip() for cell in cells]
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line_number}: {error}. Check its quotes.") from error


def _split_text_line(line: str) -> list[str]:
    match = TEXT_ROW_PATTERN.fullmatch(line.strip())
    if not match:
        return line.split()
    first_cell, rest = (group.strip('"') for group in match.groups() if group is not None)
    return [first_cell, *(rest.split() if NUMBERS_PATTERN.fullmatch(rest) else [rest])]


def _is_comment(cells: list[str]) -> bool:
    """A file's name may start with # too."""
    return cells[0].startswith("#") and not any(map(PATH_PATTERN.fullmatch, cells))


def _score_delimiter(lines: list[str], delimiter: str) -> tuple[bool, int, int]:
    """Prefer a delimiter that splits lines so that one cell is a path, and whitespace last."""
    rows = (
        _split_text_line(line)
        if delimiter == WHITESPACE
        else [cell.strip().strip('"') for cell in line.split(delimiter)]
        for line in lines
    )
    split_rows = [cells for cells in rows if len(cells) > 1 and not _is_comment(cells)]
    path_count = sum(any(map(PATH_PATTERN.fullmatch, cells)) for cells in split_rows)
    return path_count > 0 and delimiter != WHITESPACE, path_count, len(split_rows)


def _find_header(rows: list[list[str]]) -> tuple[list[str], int]:
    """Return the header, or none, and the index of the first data row. Titles may precede both."""
    has_path = [any(map(PATH_PATTERN.fullmatch, cells)) for cells in rows]
    data_start = first(locate(has_path), len(rows))
    for index, cells in enumerate(rows[:data_start]):
        if sum(map(bool, cells)) > 1 and any(map(_is_known_name, cells)):
            return cells, index + 1
    if not any(has_path):
        return [], 0
    previous_cells = rows[data_start - 1] if data_start else []
    return previous_cells if len(previous_cells) == len(rows[data_start]) else [], data_start


def _select_columns(
    path: Path, header: list[str], rows: Sequence[Sequence[str]], label_column: str
) -> tuple[int, int]:
    """Return the indices of the path column and the label column."""
    columns = sorted({index for cells in rows for index, cell in enumerate(cells) if cell})
    if len(columns) < 2:
        raise InputError(f"{path} {TWO_COLUMNS_PROBLEM}")
    names = dict.fromkeys(columns, "") | dict(enumerate(map(_normalize_name, header)))

    def score_path_column(index: int) -> tuple[int, bool]:
        cells = (row[index] for row in rows if index < len(row))
        path_count = sum(bool(PATH_PATTERN.fullmatch(cell)) for cell in cells)
        return path_count, bool(PATH_NAME_PATTERN.fullmatch(names[index]))

    path_index = max(columns, key=score_path_column)
    other_columns = [index for index in names if index != path_index]
    if label_column:
        requested_name = _normalize_name(label_column)
        candidates = [
            index for index in other_columns if requested_name in (names[index], str(index + 1))
        ]
    else:
        candidates = [
            index
            for pattern in LABEL_NAME_PATTERNS
            for index in other_columns
            if pattern.fullmatch(names[index])
        ]
        if not candidates and len(columns) == 2:
            candidates = [index for index in columns if index != path_index]
    if not candidates:
        choices = ", ".join(first(header[index:], "") or str(index + 1) for index in other_columns)
        problem = f"has no column {label_column!r}" if label_column else "has several columns"
        raise InputError(f"{path} {problem}: pass --set label_column=NAME, with one of {choices}.")
    return path_index, candidates[0]


def _normalize_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def _is_known_name(name: str) -> bool:
    patterns = (PATH_NAME_PATTERN, *LABEL_NAME_PATTERNS)
    return any(pattern.fullmatch(_normalize_name(name)) for pattern in patterns)
