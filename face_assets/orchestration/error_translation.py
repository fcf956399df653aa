"""Conversion of other libraries' exceptions to ours, where the user can fix the cause."""

import copy
import re
from collections.abc import Iterator
from contextlib import contextmanager

from face_assets.errors import ExecutionError, FaceAssetsError, InputError, SetupError

# Each library has its own exception type for these, so the message is matched.
FULL_DISK_PATTERN = re.compile("No space left on device|disk is full|disk I/O error|quota exceeded")
NO_ACCESS_PATTERN = re.compile(
    "Permission denied|Read-only file system|unable to open database file|readonly database"
)
OPENCV_LIBRARY_PATTERN = re.compile("libGL|libglib|libgthread")
WRONG_PATH_ERRORS = (FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError)


@contextmanager
def translate_errors() -> Iterator[None]:
    """Raise a `FaceAssetsError` for a failure that the user can fix. Others pass unchanged."""
    try:
        yield
    except FaceAssetsError:
        raise
    except Exception as error:
        if translated_error := _translate_error(error):
            raise translated_error from error
        raise


def _translate_error(error: Exception) -> FaceAssetsError | None:
    causes = _list_causes(error)
    for cause in causes:
        if isinstance(cause, FaceAssetsError):  # Dagster wraps the exceptions of its steps
            return copy.copy(cause)
    for cause in causes:
        message = str(cause).partition("\n")[0]
        if FULL_DISK_PATTERN.search(str(cause)):
            return ExecutionError("No space left on the disk. Free some, and run again.")
        if isinstance(cause, ImportError) and OPENCV_LIBRARY_PATTERN.search(message):
            return SetupError(f"{message}. Install the packages libgl1 and libglib2.0-0.")
        if NO_ACCESS_PATTERN.search(message):
            return SetupError(f"{message}. Check the permissions of the files and directories.")
    if isinstance(error, WRONG_PATH_ERRORS):
        return InputError(str(error))
    return SetupError(str(error)) if isinstance(error, OSError) else None


def _list_causes(error: BaseException | None) -> list[BaseException]:
    """Return `error` and the exceptions that its traceback would show, outermost first."""
    causes: list[BaseException] = []
    while error is not None and error not in causes:  # Dagster's re-raising makes a cycle
        causes.append(error)
        error = error.__cause__ if error.__suppress_context__ else error.__context__
    return causes
