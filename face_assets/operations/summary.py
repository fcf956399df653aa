"""The figures that describe a published dataset."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl
from pydantic_core import to_jsonable_python

from face_assets.publishing.error_estimate import ErrorEstimate
from face_assets.publishing.file_names import FACES_DIRECTORY, REPORT_DIRECTORY, REPORT_PAGE_FILE
from face_assets.publishing.run_record import read_run_record
from face_assets.schemas import NAMES
from face_assets.storage.project_store import ProjectStore
from face_assets.storage.stage_records import count_drops, read_record
from face_assets.storage.tables import read_table


@dataclass(frozen=True)
class DatasetSummary:
    file_count: int
    identity_count: int
    face_count: int  # kept faces
    drop_counts: dict[str, int]  # manifest rows by drop reason
    training_notes: dict[int, str]  # by the number of the round that was trained on
    changes: dict[str, int] | None  # since the previous dataset, if there was one
    idle_corrections: list[str]  # the lines of corrections.csv that had no effect
    input_notes: list[str]  # the origin of the labels, unmatched labels, and exclusions
    estimated_errors: ErrorEstimate | None  # None for a dataset of an earlier version
    names: pl.DataFrame | None  # names.parquet, if the photos have labels
    faces_directory: Path
    manifest_path: Path
    report_path: Path
    names_path: Path

    def to_dict(self) -> dict[str, Any]:
        """Return JSON-serializable values, with `names` as a count for each status."""
        status_counts = (
            None if self.names is None else dict(self.names["status"].value_counts().rows())
        )
        return to_jsonable_python(vars(self) | {"names": status_counts})


def summarize_dataset(store: ProjectStore) -> DatasetSummary:
    directory = store.layout.dataset_directory
    manifest = store.read_manifest(["source", "identity", "dropped"])
    record = read_run_record(directory)
    stage_record = read_record(directory)
    names_path = directory / NAMES.file_name
    return DatasetSummary(
        file_count=manifest["source"].n_unique(),
        identity_count=manifest["identity"].drop_nulls().n_unique(),
        face_count=manifest["identity"].count(),
        drop_counts=count_drops(manifest["dropped"]),
        training_notes={
            each.number: each.training_note for each in record.rounds if each.training_note
        },
        changes=record.changes.model_dump() if record.changes else None,
        idle_corrections=record.ineffective_corrections,
        input_notes=stage_record.report.note.splitlines() if stage_record else [],
        estimated_errors=record.estimated_errors,
        names=read_table(names_path) if names_path.exists() else None,
        faces_directory=directory / FACES_DIRECTORY,
        manifest_path=store.layout.manifest_path,
        report_path=directory / REPORT_DIRECTORY / REPORT_PAGE_FILE,
        names_path=names_path,
    )
