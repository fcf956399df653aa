"""Erasure of the contact sheets that the first revision stored in Dagster's event log.

A sheet does not record whom it shows, so every run that has one is deleted.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import dagster as dg
import sqlalchemy

from face_assets.errors import SetupError
from face_assets.orchestration.databases import (
    INDEX_DATABASE_NAME,
    RUN_DATABASE_DIRECTORY,
    discard_damaged_databases,
    vacuum_database,
)
from face_assets.orchestration.instance import (
    CELERY_CONFIG_FILE_NAME,
    CONFIG_FILE_NAME,
    names_variable,
    open_home,
)
from face_assets.storage.project_store import ProjectStore

CONTACT_SHEET_PREFIX = "![contact_sheet](data:"
POSTGRES_VARIABLE = "FACE_ASSETS_POSTGRES"
PAGE_SIZE = 200  # events, of about 50 KB each
DATABASE_ERRORS = (sqlalchemy.exc.SQLAlchemyError, sqlite3.Error, dg.DagsterError, OSError)


def erase_legacy_contact_sheets(store: ProjectStore) -> None:
    """Erase them from every event log of the project, which the caller has locked.

    Raises:
        SetupError: An event log is unreachable. The call can be repeated.
    """
    layout = store.layout
    discard_damaged_databases(layout.dagster_home, read_every_page=True)
    for home in [layout.dagster_home, *store.list_external_dagster_homes()]:
        with _report_unreachable(str(home)):
            _erase_from_sqlite(home)
    _check_has_no_postgres_log(layout.dagster_home)
    layout.legacy_event_log_marker_path.unlink(missing_ok=True)


def _erase_from_sqlite(home: Path) -> None:
    run_databases = home / RUN_DATABASE_DIRECTORY
    if not run_databases.is_dir():  # such as the temporary home of `dagster dev`
        return
    with _open_storage(home) as instance:
        _delete_contact_sheet_events(instance)
        # Dagster does not return the events of an asset that the user has wiped.
        for path in list(run_databases.glob("*.db")):
            vacuum_database(path)
            if path.name != INDEX_DATABASE_NAME and _has_contact_sheet_bytes(path):
                instance.delete_run(path.name.removesuffix(".db"))
    for path in list(home.rglob("*.db")):
        vacuum_database(path)
        if _has_contact_sheet_bytes(path):
            raise SetupError(
                f"Forgotten faces remain in {path}, and Dagster cannot delete them: "
                "delete that file, and run the command again."
            )


def _check_has_no_postgres_log(home: Path) -> None:
    """The Celery path kept its event log in PostgreSQL, for which no driver is installed now."""
    for path in (home / CONFIG_FILE_NAME, home / CELERY_CONFIG_FILE_NAME):
        if names_variable(path, POSTGRES_VARIABLE):
            raise SetupError(
                "Forgotten faces remain in the project's former PostgreSQL event log, and nowhere "
                f"else: drop the database that {POSTGRES_VARIABLE} named, delete {path}, and run "
                "the command again."
            )


@contextmanager
def _open_storage(home: Path) -> Iterator[dg.DagsterInstance]:
    """Open a storage by itself: the rest of a dagster.yaml may need servers or packages."""
    with TemporaryDirectory(prefix="face-assets-") as directory:
        Path(directory, CONFIG_FILE_NAME).touch()
        with open_home(directory, {"storage": {"sqlite": {"base_dir": str(home)}}}) as instance:
            yield instance


def _delete_contact_sheet_events(instance: dg.DagsterInstance) -> None:
    """Wipe last: that hides an asset's events, so an interrupted erasure would miss them."""
    for asset_key in instance.get_asset_keys():
        records = _iterate_materializations(instance, asset_key)
        run_ids = {
            record.run_id for record in records if _has_contact_sheet(record.event_log_entry)
        }
        for run_id in run_ids:
            instance.delete_run(run_id)
    # The latest event of each asset is stored a second time, and outlives its run.
    latest_events = {
        key: instance.get_latest_materialization_event(key) for key in instance.get_asset_keys()
    }
    instance.wipe_assets([key for key, event in latest_events.items() if _has_contact_sheet(event)])


def _iterate_materializations(
    instance: dg.DagsterInstance, asset_key: dg.AssetKey
) -> Iterator[dg.EventLogRecord]:
    page = instance.fetch_materializations(asset_key, PAGE_SIZE)
    yield from page.records
    while page.has_more:
        page = instance.fetch_materializations(asset_key, PAGE_SIZE, page.cursor)
        yield from page.records


def _has_contact_sheet(entry: dg.EventLogEntry | None) -> bool:
    return CONTACT_SHEET_PREFIX in repr(entry)


def _has_contact_sheet_bytes(path: Path) -> bool:
    return CONTACT_SHEET_PREFIX.encode() in path.read_bytes()


@contextmanager
def _report_unreachable(location: str) -> Iterator[None]:
    try:
        yield
    except DATABASE_ERRORS as error:
        cause = str(error).partition("\n")[0]
        raise SetupError(
            f"Forgotten faces may remain in the event log at {location} ({cause}): "
            "run the command again once it is reachable."
        ) from error
