"""Importing the libraries that only an optional feature needs."""

from importlib import import_module
from types import ModuleType

from face_assets.errors import SetupError


def format_install_command(extra_name: str) -> str:
    return f'run `pip install ".[{extra_name}]"` in a clone of Face Assets'


def import_extra(module_name: str, extra_name: str) -> ModuleType:
    """Return the module, or raise a `SetupError` with the command that installs it."""
    try:
        return import_module(module_name)
    except ModuleNotFoundError as error:
        raise SetupError(
            f"The package {error.name} is not installed: {format_install_command(extra_name)}."
        ) from error
