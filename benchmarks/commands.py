"""Running `face-assets` in a subprocess, and measuring its time and peak memory."""

import subprocess
import sys
import time
from typing import NamedTuple

# The console script's code, so that a checkout runs without being installed.
ENTRY_POINT_CODE = "from face_assets.cli.main import run_console_script; run_console_script()"
COMMAND_PREFIX = [sys.executable, "-c", ENTRY_POINT_CODE]

# A child's peak RSS starts at that of its parent, so the command gets a new, small parent.
LAUNCHER_CODE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Measurement(NamedTuple):
    seconds: float  # from process start to exit
    peak_gigabytes: float
    standard_output: str

    def __str__(self):
        return f"{self.seconds:.1f} s, {self.peak_gigabytes:.2f} GB"


def measure_command(command):
    start_time = time.perf_counter()
    output = subprocess.check_output([sys.executable, "-c", LAUNCHER_CODE, *command], text=True)
    seconds = time.perf_counter() - start_time
    standard_output, _, peak_kibibytes = output.strip().rpartition("\n")
    return Measurement(seconds, int(peak_kibibytes) * 1024 / 1e9, standard_output)


def build_clean_command(photos_directory, project_directory, bundle_directory, *options):
    arguments = [photos_directory, "--out", project_directory, "--models", bundle_directory]
    return [*COMMAND_PREFIX, "clean", *arguments, "--quiet", *options]
