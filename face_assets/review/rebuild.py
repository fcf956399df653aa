"""Rebuilding the dataset in a child process, so that the app stays small and responsive."""

import logging
import os
import re
import subprocess
import sys
import termios
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from face_assets import api
from face_assets.errors import FaceAssetsError

TERMINAL_SIZE = (24, 200)  # rows and columns
PROGRESS_BAR_PATTERN = re.compile(r"(\S+)\s*:\s+(\d+)%\|")
ERROR_PREFIX = "face-assets: "


@dataclass
class RebuildStatus:
    state: Literal["idle", "running", "succeeded", "failed"] = "idle"
    message: str = ""  # the current stage, or the error
    fraction: float | None = None  # of that stage


class Rebuilder:
    """Reads the progress bars that the child draws on a pseudoterminal."""

    def __init__(self, root: Path) -> None:
        self.status = RebuildStatus()
        self._root = root
        self._lock = threading.Lock()

    def start_rebuild(self) -> None:
        with self._lock:
            if self.status.state != "running":
                self.status = RebuildStatus("running", "Checking the photos")
                threading.Thread(target=self._run_child, daemon=True).start()

    def _run_child(self) -> None:
        error = None
        primary, secondary = os.openpty()
        termios.tcsetwinsize(secondary, TERMINAL_SIZE)
        command = [sys.executable, "-P", "-m", __name__, str(self._root)]
        with open(primary, errors="replace") as terminal:  # a carriage return ends a line too
            child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=secondary)
            os.close(secondary)
            with suppress(OSError):  # Linux reports the end of a pseudoterminal as an error
                for line in terminal:
                    if match := PROGRESS_BAR_PATTERN.search(line):
                        self.status = RebuildStatus("running", match[1], int(match[2]) / 100)
                    elif ERROR_PREFIX in line:
                        error = line.partition(ERROR_PREFIX)[2].strip()
                        self.status = RebuildStatus("running", error)
            exit_status = child.wait()
        error = error or f"The run ended with status {exit_status}: run `face-assets clean`."
        self.status = RebuildStatus("failed", error) if exit_status else RebuildStatus("succeeded")


def run_rebuild(root: Path) -> None:
    handler = logging.StreamHandler()
    handler.setLevel(logging.WARNING)
    handler.setFormatter(logging.Formatter(ERROR_PREFIX + "%(message)s"))
    logger = logging.getLogger("face_assets")
    logger.setLevel(logging.INFO)  # enables the progress bars
    logger.addHandler(handler)
    try:
        api.open_project(root).update_dataset()
    except FaceAssetsError as error:
        sys.exit(ERROR_PREFIX + " ".join(str(error).split()))


if __name__ == "__main__":
    run_rebuild(Path(sys.argv[1]))
