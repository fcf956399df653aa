"""What every entry point requires of its process."""

import os
import sys

from face_assets.errors import SetupError

SUPPORTED_PLATFORMS = ("linux", "darwin")
TELEMETRY_OPT_OUTS = {
    "DAGSTER_DISABLE_TELEMETRY": "1",
    "ORT_DISABLE_TELEMETRY": "1",  # insightface imports ONNX Runtime
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


def check_operating_system() -> None:
    """A project needs POSIX permissions, renames and links."""
    if sys.platform not in SUPPORTED_PLATFORMS:
        raise SetupError(
            f"Face Assets runs on Linux and macOS, not on {sys.platform}. On Windows, use WSL 2."
        )


def disable_telemetry() -> None:
    """Opt out for this process and its children."""
    os.environ.update(TELEMETRY_OPT_OUTS)
