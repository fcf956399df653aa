"""Checks of the paths that the user gives."""

from pathlib import Path

from face_assets.errors import InputError


def require_file(path: Path, expected: str) -> None:
    """Raise unless `path` is a file. `expected` describes that file, as in "a .npy file"."""
    if path.is_dir():
        raise InputError(f"{path} is a directory: give {expected}.")
    if not path.is_file():
        raise InputError(f"No such file: {path}")
