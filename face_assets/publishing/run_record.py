"""`run.json`: how a dataset was built, and how it differs from the previous one."""

from pathlib import Path
from typing import Any

import polars as pl
from polars import col
from pydantic import BaseModel, ConfigDict, Field

from face_assets.errors import DamagedFileError, ProjectError
from face_assets.publishing.error_estimate import ErrorEstimate
from face_assets.publishing.file_names import RUN_FILE
from face_assets.schemas import build_face_key
from face_assets.storage.damage import report_damaged_output
from face_assets.storage.tables import read_table


class RoundSummary(BaseModel):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    number: int
    face_count: int = Field(validation_alias="faces", serialization_alias="faces")
    cluster_count: int = Field(validation_alias="folders", serialization_alias="folders")
    # The outcome of the retraining after this round.
    training_note: str = Field(validation_alias="training", serialization_alias="training")


class DatasetChanges(BaseModel):
    faces_added: int
    faces_removed: int
    faces_moved: int
    identities_added: int
    identities_removed: int

    def __str__(self) -> str:
        parts = [f"{count:,} {name.replace('_', ' ')}" for name, count in self if count]
        return ", ".join(parts) or "none"


class RunRecord(BaseModel):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    settings: dict[str, Any]
    models: dict[str, str]  # the SHA-256 of the "detector" and of the "recogniser"
    rounds: list[RoundSummary]  # the dataset is the result of the last
    changes: DatasetChanges | None  # None for a project's first dataset
    correction_count: int = Field(validation_alias="corrections", serialization_alias="corrections")
    ineffective_corrections: list[str] = Field(  # such as "line 2"
        validation_alias="idle_corrections", serialization_alias="idle_corrections"
    )
    correction_digests: list[str] | None = None  # of the rows of corrections.csv that were applied
    estimated_errors: ErrorEstimate | None = None


def write_run_record(dataset_directory: Path, record: RunRecord) -> None:
    (dataset_directory / RUN_FILE).write_text(record.model_dump_json(indent=2), "utf-8")


def read_run_record(dataset_directory: Path) -> RunRecord:
    path = dataset_directory / RUN_FILE
    if not path.exists():
        raise ProjectError(f"{dataset_directory} has no {RUN_FILE}: run `face-assets clean` again.")
    with report_damaged_output(path):
        return RunRecord.model_validate_json(path.read_bytes())


def compare_manifests(previous_path: Path, path: Path) -> DatasetChanges | None:
    """Count the changes by face key. Return None if `previous_path` is missing or damaged."""
    try:
        previous = _read_kept_faces(previous_path)
    except DamagedFileError:
        return None
    current = _read_kept_faces(path)
    common = previous.join(current, "key", suffix="_current")
    return DatasetChanges(
        faces_added=len(current.join(previous, "key", "anti")),
        faces_removed=len(previous.join(current, "key", "anti")),
        faces_moved=len(common.filter(col("identity") != col("identity_current"))),
        identities_added=current.join(previous, "identity", "anti")["identity"].n_unique(),
        identities_removed=previous.join(current, "identity", "anti")["identity"].n_unique(),
    )


def _read_kept_faces(manifest_path: Path) -> pl.DataFrame:
    rows = read_table(manifest_path, ["identity", "sha256", "face_id"])
    return rows.drop_nulls("identity").select("identity", key=build_face_key())
