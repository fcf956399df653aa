"""Conversion of a parse error in a project's own file to a `DamagedFileError` with a remedy."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from zipfile import BadZipFile

import polars as pl
import pyarrow as pa

from face_assets.errors import DamagedFileError

PARSE_ERRORS = (
    pl.exceptions.PolarsError,
    pl.exceptions.PanicException,
    pa.ArrowException,
    BadZipFile,
    EOFError,
    FileNotFoundError,
    KeyError,
    ValueError,
)


@contextmanager
def report_damage(path: Path, remedy: str) -> Iterator[None]:
    try:
        yield
    except PARSE_ERRORS as error:
        raise DamagedFileError(f"{path} is damaged: {remedy}.") from error


def report_damaged_registry(path: Path, loss: str) -> AbstractContextManager[None]:
    """For a file that cannot be rebuilt. `loss` states the consequence of deleting it."""
    return report_damage(path, f"restore it from a backup, or delete it, and {loss}")


def report_damaged_output(path: Path) -> AbstractContextManager[None]:
    """For a file that a stage can rebuild."""
    return report_damage(path, "run `face-assets clean` to rebuild it")
