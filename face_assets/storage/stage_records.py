"""The record beside each stage output, which shows whether the output is current and intact."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

import polars as pl
from pydantic import BaseModel

from face_assets.storage.damage import PARSE_ERRORS
from face_assets.utils.hashing import hash_file, hash_value

RECORD_FILE_NAME = ".stage.json"


class Curves(BaseModel):
    """The data of one line plot."""

    x_label: str
    x_values: list[float]
    series: dict[str, list[float]]


class StageReport(BaseModel):
    """What a stage reports about one output."""

    counts: dict[str, int] = {}
    drops: dict[str, int] = {}  # row counts by drop reason
    metrics: dict[str, float] = {}
    plots: dict[str, Curves] = {}
    note: str = ""
    seconds: float = 0.0


class FileState(NamedTuple):
    size: int  # bytes
    modified: int  # mtime in ns
    sha256: str

    @classmethod
    def read_state(cls, path: Path) -> Self:
        status = path.stat()
        return cls(status.st_size, status.st_mtime_ns, hash_file(path))

    def matches_file(self, path: Path, always_hash: bool) -> bool:
        if not path.is_file() or (status := path.stat()).st_size != self.size:
            return False
        if status.st_mtime_ns == self.modified and not always_hash:
            return True
        return hash_file(path) == self.sha256


class StageRecord(BaseModel):
    input_hash: str  # of everything that went in. Empty for an output that is marked outdated
    config_hash: str  # of the code version, the settings and the models alone
    needs_retry: bool = False  # a photo was unreachable: rebuild after the next scan
    report: StageReport
    files: dict[str, FileState]  # by path within the output

    @property
    def output_hash(self) -> str:
        """Covers the top-level files, which hold all that later stages depend on."""
        return hash_value([state.sha256 for name, state in self.files.items() if "/" not in name])

    def matches_directory(self, directory: Path, always_hash: bool = False) -> bool:
        """Return whether the output's files are as the stage wrote them."""
        return all(
            state.matches_file(directory / name, always_hash) for name, state in self.files.items()
        )


def read_record(directory: Path) -> StageRecord | None:
    """Return None if the record is missing or damaged."""
    with suppress(*PARSE_ERRORS):
        return StageRecord.model_validate_json((directory / RECORD_FILE_NAME).read_bytes())
    return None


def write_record(directory: Path, record: StageRecord) -> None:
    (directory / RECORD_FILE_NAME).write_text(record.model_dump_json(), "utf-8")


def read_file_states(
    directory: Path, patterns: Iterable[str] = ("**/[!.]*",)
) -> dict[str, FileState]:
    paths = sorted(path for pattern in patterns for path in directory.glob(pattern))
    return {
        path.relative_to(directory).as_posix(): FileState.read_state(path)
        for path in paths
        if path.is_file()
    }


def count_drops(drop_reasons: pl.Series) -> dict[str, int]:
    return dict(sorted(drop_reasons.drop_nulls().value_counts().iter_rows()))
