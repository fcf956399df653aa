"""Atomic replacement of files and directories, which preserves their mode and group."""

import ctypes
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

PRIVATE_MODE = 0o700
TEMPORARY_FILE_PATTERNS = (".*.partial", ".*.old")
# Arguments of renameat2(2), from <fcntl.h> and <linux/fs.h>.
AT_FDCWD = -100
RENAME_EXCHANGE = 2


class WritePaths(NamedTuple):
    """The paths that an atomic write touches."""

    target: Path
    partial: Path  # the new content, while it is being written
    backup: Path  # the previous directory, between two renames


def get_write_paths(path: Path) -> WritePaths:
    """Return the paths for writing `path`, or its target if it is a symbolic link.

    The temporary names contain "face-assets", because they can be in a user's directory and are
    deleted without confirmation.
    """
    target = path.resolve() if path.is_symlink() else path
    return WritePaths(
        target=target,
        partial=target.with_name(f".{target.name}.face-assets.partial"),
        backup=target.with_name(f".{target.name}.face-assets.old"),
    )


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, which replaces `path` on success."""
    target, partial, backup = get_write_paths(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    recover_interrupted_write(target)
    try:
        yield partial
        if target.exists():
            _copy_permissions(target, partial)
        if not target.is_dir():
            partial.replace(target)
        elif not _try_exchange_directories(partial, target):
            target.rename(backup)
            partial.rename(target)
    finally:
        recover_interrupted_write(target)


def recover_interrupted_write(path: Path) -> None:
    """Restore `path` from its backup if it is missing, and remove its temporary files."""
    target, partial, backup = get_write_paths(path)
    if backup.exists() and not target.exists():
        backup.rename(target)
    remove_path(backup)
    remove_path(partial)


def remove_temporary_files(directory: Path) -> None:
    """Remove what interrupted writes left in `directory`, which the project must own."""
    for pattern in TEMPORARY_FILE_PATTERNS:
        for path in list(directory.glob(pattern)):
            remove_path(path)


def remove_path(path: Path) -> None:
    """Remove a file, a directory tree or a symbolic link, if it exists."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _copy_permissions(source: Path, destination: Path) -> None:
    with suppress(PermissionError):  # a group that the user is not in, or no ownership support
        os.chown(destination, -1, source.stat().st_gid)
    with suppress(PermissionError):
        shutil.copymode(source, destination)


def _try_exchange_directories(first: Path, second: Path) -> bool:
    """Swap two directories atomically. Only Linux supports this, on local file systems."""
    if sys.platform != "linux":
        return False
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None)
    if renameat2 is None:
        return False
    status = renameat2(AT_FDCWD, os.fsencode(first), AT_FDCWD, os.fsencode(second), RENAME_EXCHANGE)
    return status == 0
