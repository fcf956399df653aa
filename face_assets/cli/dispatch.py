"""Running a parsed command: its logging, and its error as a message and an exit status."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from face_assets.cli.commands import COMMANDS
from face_assets.cli.process import INTERRUPTED_MESSAGE, INTERRUPTED_STATUS
from face_assets.errors import FaceAssetsError

logger = logging.getLogger(__name__)

ERROR_STATUS = 1


def dispatch_command(command: str, verbose: bool, quiet: bool, **options: Any) -> int:
    """Return the exit status."""
    with _log_to_standard_error(verbose, quiet):
        try:
            COMMANDS[command](**options)
        except (FaceAssetsError, OSError) as error:  # printing can fail too
            logger.debug("The command failed", exc_info=True)
            print(f"face-assets: {error}", file=sys.stderr)
            return ERROR_STATUS
        except KeyboardInterrupt:
            print(INTERRUPTED_MESSAGE, file=sys.stderr)
            return INTERRUPTED_STATUS
    return 0


@contextmanager
def _log_to_standard_error(is_verbose: bool, is_quiet: bool) -> Iterator[None]:
    """By default, a terminal gets progress bars, and any other stream gets INFO lines."""
    package_logger = logging.getLogger("face_assets")
    previous_level = package_logger.level
    previous_propagation = package_logger.propagate
    handler = logging.StreamHandler(sys.stderr)
    if is_verbose:
        package_logger.setLevel(logging.DEBUG)
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    else:
        package_logger.setLevel(logging.WARNING if is_quiet else logging.INFO)
        handler.setLevel(logging.WARNING if sys.stderr.isatty() else logging.INFO)
    package_logger.propagate = False  # a library may have given the root logger a handler
    package_logger.addHandler(handler)
    try:
        yield
    finally:
        package_logger.removeHandler(handler)
        package_logger.setLevel(previous_level)
        package_logger.propagate = previous_propagation
