"""File locks between a project's runs. The operating system releases a killed process's locks."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from face_assets.errors import ProjectBusyError
from face_assets.storage.layout import ProjectLayout

logger = logging.getLogger(__name__)

SILENT_WAIT_SECONDS = 1  # a run on shards holds the project lock briefly, which needs no message


@contextmanager
def lock_project(
    root: Path, shards: Sequence[str] | None = None, wait: bool = True
) -> Iterator[None]:
    """Lock the whole project, or only `shards`, concurrently with runs that lock other shards.

    Shard locks are acquired under the project lock. A run that holds the project lock, and has
    seen each shard lock released, is therefore the only writer.

    Raises:
        ProjectBusyError: `wait` is False and another run holds a conflicting lock.
    """
    layout = ProjectLayout(root)
    with ExitStack() as shard_locks, ExitStack() as project_lock:
        project_lock.enter_context(_acquire_lock(layout.lock_path, wait))
        if shards is None:
            for path in layout.locks_directory.glob("shard_*"):
                with _acquire_lock(path, wait):
                    pass
        else:
            for shard in shards:
                shard_locks.enter_context(_acquire_lock(layout.locks_directory / shard, wait))
            project_lock.close()
        yield


@contextmanager
def mark_run_alive(root: Path, run_id: str) -> Iterator[None]:
    """Hold a lock that other processes and machines can test with `is_run_alive`."""
    path = _get_run_lock_path(root, run_id)
    with FileLock(path):
        try:
            yield
        finally:
            path.unlink()


def is_run_alive(root: Path, run_id: str) -> bool | None:
    """Return None before and after `mark_run_alive`, and False, once, if the run was killed."""
    path = _get_run_lock_path(root, run_id)
    if not path.exists():
        return None
    try:
        with _acquire_lock(path, wait=False):
            path.unlink(missing_ok=True)
    except ProjectBusyError:
        return True
    return False


def _get_run_lock_path(root: Path, run_id: str) -> Path:
    return ProjectLayout(root).locks_directory / f"run_{run_id}"


@contextmanager
def _acquire_lock(path: Path, wait: bool) -> Iterator[None]:
    lock = FileLock(path)
    try:
        acquired_lock = lock.acquire(timeout=SILENT_WAIT_SECONDS if wait else 0)
    except Timeout as error:
        if not wait:
            raise ProjectBusyError(f"Another run holds {path}: retry when it has ended.") from error
        logger.warning("Waiting for another run on this project to end.")
        acquired_lock = lock.acquire()
    with acquired_lock:
        yield
