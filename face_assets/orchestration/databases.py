"""The SQLite files of a Dagster home: their integrity, their speed and their free pages.

Only file-level statements are used. The tables belong to Dagster.
"""

import logging
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import sqlalchemy

from face_assets.storage.atomic import remove_path

logger = logging.getLogger(__name__)

DAMAGE_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
PRIMARY_CODE_MASK = 0xFF  # of an extended result code
RUN_DATABASE_DIRECTORY = "history/runs"  # has a <run id>.db for each run
INDEX_DATABASE_NAME = "index.db"  # beside those: the asset events of every run
SHARED_DATABASES = (
    "history/runs.db",
    f"{RUN_DATABASE_DIRECTORY}/{INDEX_DATABASE_NAME}",
    "schedules/schedules.db",
)


def discard_damaged_databases(home: Path, read_every_page: bool) -> bool:
    """Delete damaged files, which Dagster then creates again. Return whether there were any."""
    paths = home.rglob("*.db") if read_every_page else (home / name for name in SHARED_DATABASES)
    damaged_paths = [path for path in paths if path.exists() and _is_damaged(path, read_every_page)]
    for path in damaged_paths:
        logger.warning("%s was damaged: the history of runs in it is lost.", path)
        for suffix in ("-wal", "-shm", ""):
            remove_path(path.with_name(path.name + suffix))
    return bool(damaged_paths)


@contextmanager
def keep_databases_open(home: Path, run_id: str | None = None) -> Iterator[None]:
    """Avoid most disk syncs while Dagster writes, which opens a connection for each statement.

    SQLite checkpoints and syncs a database whenever its last connection closes.
    """
    names = [*SHARED_DATABASES, f"{RUN_DATABASE_DIRECTORY}/{run_id}.db"]
    with ExitStack() as stack:
        for path in filter(Path.exists, (home / name for name in names)):
            connection = stack.enter_context(closing(sqlite3.connect(path)))
            connection.execute("PRAGMA schema_version").fetchall()  # opens the write-ahead log
        # With a write-ahead log, a power failure can then lose the last events, and no more.
        stack.enter_context(set_synchronous_mode("NORMAL", home))
        yield


@contextmanager
def set_synchronous_mode(mode: str, directory: Path) -> Iterator[None]:
    """Set `PRAGMA synchronous` on SQLAlchemy's new connections to files under `directory`."""
    path_prefix = f"{directory.resolve()}/"

    def configure_connection(connection: object, _record: object) -> None:
        if isinstance(connection, sqlite3.Connection):
            _, _, file_name = connection.execute("PRAGMA database_list").fetchone()
            if file_name.startswith(path_prefix):
                connection.execute(f"PRAGMA synchronous = {mode}")

    sqlalchemy.event.listen(sqlalchemy.Engine, "connect", configure_connection)
    try:
        yield
    finally:
        sqlalchemy.event.remove(sqlalchemy.Engine, "connect", configure_connection)


def vacuum_database(path: Path) -> None:
    """Remove the bytes of deleted rows from the free pages and the write-ahead log."""
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("VACUUM")
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def _is_damaged(path: Path, read_every_page: bool) -> bool:
    query = "PRAGMA quick_check(1)" if read_every_page else "SELECT 'ok' FROM sqlite_master LIMIT 1"
    try:
        with closing(sqlite3.connect(path)) as connection:
            return connection.execute(query).fetchall() not in ([], [("ok",)])
    except sqlite3.DatabaseError as error:
        return error.sqlite_errorcode & PRIMARY_CODE_MASK in DAMAGE_CODES
