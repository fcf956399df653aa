"""Connecting to the file system of a URL. Credentials come from that file system's environment."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from face_assets.errors import FaceAssetsError, InputError, SetupError
from face_assets.utils.extras import import_extra

S3_SCHEMES = ("s3", "s3a")
MAX_CONCURRENT_REQUESTS = 32
PERMISSION_PROBLEM = "Permission denied: check the credentials and the access policy"
PROBLEMS_BY_ERROR_NAME = {
    "NoCredentialsError": "No credentials: set AWS_PROFILE, or FSSPEC_S3_ANON=true if it is public",
    "EndpointConnectionError": "The server cannot be reached",
}


def open_filesystem(url: str) -> tuple[Any, str]:
    """Return an fsspec file system without a listing cache, and the URL's path within it."""
    import fsspec

    scheme = url.partition("://")[0]
    options: dict[str, Any] = {"use_listings_cache": False}
    if scheme in S3_SCHEMES:
        import_extra("s3fs", "s3")
        user_options = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
        options["config_kwargs"] = {"max_pool_connections": MAX_CONCURRENT_REQUESTS} | user_options
    try:
        fsspec.get_filesystem_class(scheme)
    except ImportError as error:  # its message names the package
        raise SetupError(f"{scheme}:// URLs need another package: {error}") from error
    except ValueError as error:
        raise InputError(f"{url} has an unknown scheme: use one of fsspec's, as s3://.") from error
    with translate_remote_errors():
        return fsspec.core.url_to_fs(url, **options)


@contextmanager
def translate_remote_errors() -> Iterator[None]:
    """Raise a client's exception as an `OSError` with an `errno` and a fixed `strerror`.

    The original message is discarded, because a server or a client may quote credentials in it.
    """
    try:
        yield
    except FaceAssetsError:
        raise
    except PermissionError:
        raise PermissionError(errno.EACCES, PERMISSION_PROBLEM) from None
    except FileNotFoundError:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT)) from None
    except Exception as error:
        name = type(error).__name__
        problem = PROBLEMS_BY_ERROR_NAME.get(name, f"The request failed with {name}")
        raise OSError(errno.EIO, problem) from None
