"""Appending and removing the review app's rows, without changing any other line of the file."""

import csv
import io
import os
import secrets
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from face_assets.errors import InputError
from face_assets.publishing.corrections import parser
from face_assets.storage.atomic import write_atomically

COLUMNS = [*parser.DEFAULT_COLUMNS, parser.REVIEW_ID_COLUMN]
FORMULA_PREFIXES = ("=", "+", "-", "@", parser.TEXT_PREFIX)


class Row(NamedTuple):
    action: str
    face: str
    target: str = ""


def lock_corrections(anchors_path: Path) -> FileLock:
    """Return the lock for changing the corrections or their anchors. A run holds it briefly."""
    return FileLock(anchors_path.with_name(f"{anchors_path.stem}_lock"), is_singleton=True)


def append_rows(path: Path, rows: Iterable[Row]) -> str:
    """Append `rows` as one edit, and return its review id. The caller holds the lock."""
    text = parser.read_text(path)
    parsed = parser.parse_corrections(path, text)
    line_ending = "\r\n" if "\r\n" in text else "\n"
    review_id = f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{secrets.token_hex(3)}"
    appended = io.StringIO()
    if text and not text.endswith(("\n", "\r")):
        appended.write(line_ending)
    csv_writer = csv.writer(appended, delimiter=parsed.delimiter, lineterminator=line_ending)
    if parsed.final_columns != COLUMNS:
        csv_writer.writerow(COLUMNS)
    for action, face, target in rows:
        prefix = parser.TEXT_PREFIX if target.startswith(FORMULA_PREFIXES) else ""
        csv_writer.writerow([action, face, prefix + target, review_id])
    _replace_text(path, text + appended.getvalue())
    return review_id


def remove_rows(path: Path, review_id: str) -> None:
    """Remove the rows of one edit. The caller holds the lock."""
    text = parser.read_text(path)
    line_numbers = {
        correction.line_number
        for correction in parser.parse_corrections(path, text).corrections
        if review_id and correction.review_id == review_id
    }
    if not line_numbers:
        raise InputError(f"{path} has no row with review_id={review_id!r}: it is already undone.")
    lines = enumerate(io.StringIO(text, newline=""), 1)
    _replace_text(path, "".join(line for number, line in lines if number not in line_numbers))


def _replace_text(path: Path, text: str) -> None:
    """After a crash or a power loss, the file has either the old text or the new text."""
    encoding = "utf-8" if text.isascii() else "utf-8-sig"  # Excel needs the mark to read UTF-8
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        file.write(text.encode(encoding))
        file.flush()
        os.fsync(file.fileno())
