"""Parsing corrections.csv, as users type it and as spreadsheets save it."""

import csv
import hashlib
import io
import json
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from face_assets.errors import InputError

DEFAULT_COLUMNS = ["action", "face", "target"]
REQUIRED_COLUMNS = {"action", "face"}
ACTIONS = ("drop", "move", "merge", "separate", "name", "reject", "split")
FACE_ACTIONS = ("drop", "move", "reject", "split")  # their `face` cannot be an identity
# The review app gives the rows of one edit the same id: the time in UTC, and a random suffix.
REVIEW_ID_COLUMN = "review_id"
REVIEW_ID_PATTERN = re.compile(r"\d{8}T\d{6}-[0-9a-f]{6}")
TEXT_PREFIX = "'"  # in the review app's rows, it stops a spreadsheet from evaluating a name
DIGEST_DIGITS = 16
# A path separator, a control character, a hidden directory, or the form of a generated name.
INVALID_NAME_PATTERN = re.compile(r"[/\\\x00-\x1f]|^\.|^id_\d+$")
MAX_NAME_BYTES = 200  # below the 255 bytes that file systems allow a directory name
# Excel's delimiter depends on the locale. It follows `sep=`, or the first word of a row.
DELIMITER_PATTERN = re.compile(r'^[ "]*(?:sep=|[a-z]*[" ]*)([,;\t])', re.MULTILINE | re.IGNORECASE)


@dataclass(frozen=True)
class Correction:
    path: Path
    line_number: int
    action: str
    face: str
    target: str
    review_id: str = ""  # empty in a row that the user typed

    @property
    def location(self) -> str:
        return _format_location(self.path, self.line_number)

    @property
    def references(self) -> list[str]:
        """The cells that denote a face or an identity."""
        return [self.face, self.target] if self.target and self.action != "name" else [self.face]

    @property
    def cells(self) -> tuple[str, ...]:
        cells = (self.action, self.face, self.target)
        return (*cells, self.review_id) if self.review_id else cells


class ParsedFile(NamedTuple):
    corrections: list[Correction]
    delimiter: str
    final_columns: list[str]  # those of the last header, which apply to an appended row


def read_corrections(path: Path) -> list[Correction]:
    """Return the file's rows in order, or none if it does not exist."""
    return parse_corrections(path, read_text(path)).corrections


def parse_corrections(path: Path, text: str) -> ParsedFile:
    delimiter_match = DELIMITER_PATTERN.search(text)
    delimiter = delimiter_match[1] if delimiter_match else ","
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    columns = DEFAULT_COLUMNS
    corrections = []
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            lowercase_cells = [cell.lower().replace(" ", "_") for cell in cells]
            if REQUIRED_COLUMNS.issubset(lowercase_cells):
                columns = lowercase_cells
            elif any(cells) and not lowercase_cells[0].startswith(("#", "sep=")):
                corrections.append(_parse_row(path, reader.line_num, columns, cells))
    except csv.Error as error:
        location = _format_location(path, reader.line_num)
        raise InputError(f"{location}: {error}. Check its quotes.") from error
    return ParsedFile(corrections, delimiter, columns)


def compute_row_digests(corrections: Iterable[Correction]) -> list[str]:
    """Return a hash of each row's cells and of the number of identical rows before it."""
    occurrence_counts: Counter[tuple[str, ...]] = Counter()
    digests = []
    for correction in corrections:
        text = json.dumps([correction.cells, occurrence_counts[correction.cells]])
        digests.append(hashlib.sha256(text.encode()).hexdigest()[:DIGEST_DIGITS])
        occurrence_counts[correction.cells] += 1
    return digests


def describe_invalid_name(name: str) -> str | None:
    if len(name.encode()) <= MAX_NAME_BYTES and not INVALID_NAME_PATTERN.search(name):
        return None
    return (
        f"{name!r} cannot name a directory: it must have at most {MAX_NAME_BYTES} bytes, "
        "no slash and no leading dot, and must not have the form id_000001"
    )


def read_text(path: Path) -> str:
    """Return the file's text without a byte order mark, or "" if it does not exist."""
    if not path.exists():
        return ""
    try:
        return path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        location = _format_location(path, line_number)
        raise InputError(f'{location}: not UTF-8 text. Save it as "CSV UTF-8".') from error


def _parse_row(path: Path, line_number: int, columns: list[str], cells: list[str]) -> Correction:
    values = dict(zip(columns, cells, strict=False))
    action, face, target = (values.get(column, "") for column in DEFAULT_COLUMNS)
    review_id = values.get(REVIEW_ID_COLUMN, "")
    has_extra_cells = any(cells[len(columns) :])
    if REVIEW_ID_PATTERN.fullmatch(review_id):
        target = target.removeprefix(TEXT_PREFIX)
    elif review_id:  # the remainder of a name that contains the delimiter
        has_extra_cells = True
    correction = Correction(path, line_number, action.lower(), face, target, review_id)
    if problem := _find_problem(correction, has_extra_cells):
        raise InputError(f"{correction.location}: {problem}.")
    return correction


def _find_problem(correction: Correction, has_extra_cells: bool) -> str | None:
    action, face, target = correction.action, correction.face, correction.target
    if action not in ACTIONS:
        return f"{action!r} is not an action ({', '.join(ACTIONS)})"
    if has_extra_cells:
        return "too many columns: put quotes around text that contains the delimiter"
    if not face:
        return f"{action} needs a face or an identity"
    if action == "drop" and target:
        return f"drop takes no target, but has {target!r}"
    if action not in ("drop", "split") and not target:
        return f"{action} needs a target"
    return describe_invalid_name(target) if action == "name" else None


def _format_location(path: Path, line_number: int) -> str:
    return f"{path}, line {line_number}"
