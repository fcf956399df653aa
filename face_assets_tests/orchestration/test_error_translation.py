import errno
import os
import sqlite3

import dagster as dg
import pytest

from face_assets import ExecutionError, InputError, LargeRemovalError, SetupError
from face_assets.orchestration.error_translation import translate_errors


def wrap_error(cause):
    wrapper = dg.DagsterError("A step failed")
    wrapper.__cause__ = cause
    return wrapper


@pytest.mark.parametrize(
    ("error", "expected_type", "message"),
    [
        (OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)), ExecutionError, "No space left"),
        (sqlite3.OperationalError("database or disk is full"), ExecutionError, "No space left"),
        (PermissionError(errno.EACCES, "Permission denied", "/out"), SetupError, "'/out'"),
        (sqlite3.OperationalError("unable to open database file"), SetupError, "permissions"),
        (ImportError("libGL.so.1: cannot open shared object file"), SetupError, "libgl1"),
        (LargeRemovalError("Permission denied for 9 photos"), LargeRemovalError, "9 photos$"),
    ],
)
def test_fixable_error_is_translated_even_when_wrapped(error, expected_type, message):
    for raised_error in (error, wrap_error(error)):
        with pytest.raises(expected_type, match=message), translate_errors():
            raise raised_error


def test_missing_file_is_an_input_error(tmp_path):
    with pytest.raises(InputError, match=r"missing\.txt"), translate_errors():
        (tmp_path / "missing.txt").read_text()


@pytest.mark.parametrize("error", [KeyError("face_id"), ImportError("No module named 'x'")])
def test_bug_passes_unchanged(error):
    with pytest.raises(type(error)), translate_errors():
        raise error


def test_cycle_of_causes_ends():
    error = KeyError("face_id")
    error.__cause__ = wrap_error(error)
    with pytest.raises(KeyError), translate_errors():
        raise error
