"""Process-wide measures that only the console script may take: it owns its process."""

import gc
import os
import signal
import sys
import threading
from contextlib import suppress
from typing import NoReturn

from face_assets import api

INTERRUPTED_STATUS = 130
INTERRUPTED_MESSAGE = "\nStopped. The same command resumes from the last finished shard."


def handle_interrupts_in_thread() -> None:
    """Make Ctrl-C cancel the running job, or end the process if there is none.

    The caller has blocked SIGINT, and every later thread inherits that. No handler then runs,
    whichever library installs one, and no exception is raised inside library code. Ending at once
    is safe, because every write is atomic.
    """

    def wait_for_interrupts() -> None:
        signal.sigwait({signal.SIGINT})
        while api.cancel_active_jobs():
            signal.sigwait({signal.SIGINT})
        with suppress(OSError):
            os.write(sys.stderr.fileno(), f"{INTERRUPTED_MESSAGE}\n".encode())
        os._exit(INTERRUPTED_STATUS)

    threading.Thread(target=wait_for_interrupts, name="face-assets-sigint", daemon=True).start()


def freeze_imported_objects() -> None:
    """Skip each garbage collection that follows an import, by freezing what it would visit.

    A library's objects last as long as the process, and visiting them takes about a second.
    """
    module_count = 0

    def freeze_after_import(phase: str, _details: object) -> None:
        nonlocal module_count
        if phase == "start" and module_count != len(sys.modules):
            module_count = len(sys.modules)
            gc.freeze()

    gc.callbacks.append(freeze_after_import)


def replace_process(command: "api.ServerCommand") -> NoReturn:
    """Become the server, so that it receives the signals that are sent to this process."""
    sys.stdout.flush()
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
    os.chdir(command.working_directory)
    os.execve(command.arguments[0], command.arguments, command.environment)


def exit_immediately(status: int) -> NoReturn:
    """Everything is closed by now, and unloading the libraries would take a second."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(BrokenPipeError):
            stream.flush()
    os._exit(status)
