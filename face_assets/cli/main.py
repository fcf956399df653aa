"""The entry points. They parse the arguments before other imports, so that --help is quick."""

import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from face_assets.cli.parser import build_parser


def run_console_script() -> NoReturn:
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    options = build_parser().parse_args(sys.argv[1:])
    from face_assets.cli import dispatch, process

    process.handle_interrupts_in_thread()
    process.freeze_imported_objects()
    process.exit_immediately(dispatch.dispatch_command(**vars(options)))


def run_command(arguments: Sequence[str]) -> int:
    """Run `face-assets` with these arguments in this process, and return its exit status."""
    try:
        options = build_parser().parse_args(arguments)
    except SystemExit as exit_request:  # --help, or wrong arguments
        return int(exit_request.code or 0)
    from face_assets.cli import dispatch

    return dispatch.dispatch_command(**vars(options))
