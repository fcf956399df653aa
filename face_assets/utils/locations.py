"""The location of a source or an export target: a local path, or a URL that fsspec opens."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

from face_assets.errors import InputError

type Location = Path | str  # a `str` is always a URL

URL_PATTERN = re.compile(r"(?P<scheme>[a-zA-Z][a-zA-Z0-9+.:-]+)://(?P<path>.*)", re.DOTALL)
CREDENTIALS_PATTERNS = (
    r"://[^/:]*:(?!\d+/)[^@]*@",  # user:password@host. A password may hold a slash
    r"^(https?|s3a?)://[^/]*@",  # token@host
    r"\?.*=",  # a query, such as a signature
    r"::[a-z0-9]+://",  # a chained URL
)


def parse_location(location: Location, base_directory: Path = Path()) -> Location:
    """Return a URL as a `str`, and anything else as an absolute path. Reads nothing.

    Raises:
        InputError: The URL may hold credentials, which the message omits.
    """
    match = URL_PATTERN.fullmatch(location) if isinstance(location, str) else None
    if match is None:
        # Unlike Path's, this expanduser accepts a directory such as ~old, which names no user.
        return (base_directory / os.path.expanduser(location)).absolute()
    scheme, path = match["scheme"].lower(), match["path"]
    if scheme == "file":
        return parse_location(Path(unquote(path)), base_directory)
    if any(re.search(pattern, f"{scheme}://{path}") for pattern in CREDENTIALS_PATTERNS):
        raise InputError(
            f"The {scheme}:// URL has a password, a query or a second URL, which would be saved "
            "with the project. Give credentials in the environment, as in AWS_ACCESS_KEY_ID."
        )
    return f"{scheme}://{path.rstrip('/')}"


def get_location_name(location: Location) -> str:
    """Return the last component of the path or URL."""
    return location.name if isinstance(location, Path) else location.rpartition("/")[2]
