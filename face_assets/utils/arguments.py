"""Validating the arguments of the public functions. Each takes a parameter's name and value."""

import os
import reprlib
from numbers import Integral, Real
from pathlib import Path

from face_assets.errors import InputError


def parse_text(name: str, value: object) -> str:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str) or "\0" in text:
        raise _build_error(name, value, "a string or a path, without null characters")
    return text


def parse_texts(name: str, value: object) -> list[str]:
    """Accept one string or path, or a list of them."""
    values = value if isinstance(value, list | tuple) else [value]
    return [parse_text(name, each) for each in values]


def parse_path(name: str, value: object) -> Path:
    return Path(os.path.expanduser(parse_text(name, value)))


def parse_optional_path(name: str, value: object) -> Path | None:
    return None if value is None else parse_path(name, value)


def parse_count(name: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise _build_error(name, value, "a positive integer")
    return int(value)


def parse_fraction(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise _build_error(name, value, "a fraction from 0 to 1")
    return float(value)


def parse_flag(name: str, value: object) -> bool:
    """A string such as "false" would be true."""
    if not isinstance(value, bool):
        raise _build_error(name, value, "True or False")
    return value


def _build_error(name: str, value: object, expected: str) -> InputError:
    short_value = " ".join(reprlib.repr(value).split())  # an array's would fill the screen
    return InputError(f"{name}={short_value}: give {expected}.")
