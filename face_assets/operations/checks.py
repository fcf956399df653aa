"""Checking the published dataset's invariants, and its estimated errors."""

import polars as pl

from face_assets.publishing.invariants import (
    INVARIANTS,
    PublishedDataset,
    list_failed_invariants,
    read_published_dataset,
)
from face_assets.publishing.run_record import read_run_record
from face_assets.storage.project_store import ProjectStore

ERROR_CHECK_NAME = "few_errors_are_estimated"
MAX_ERROR_FRACTION = 0.05  # of the kept faces
ERROR_CHECK_DESCRIPTION = (
    f"The estimated wrong faces and split people are at most {MAX_ERROR_FRACTION:.0%} of the kept "
    "faces. A failure is a warning: review the report, or use a stronger recogniser."
)


def run_dataset_checks(store: ProjectStore) -> dict[str, pl.Series]:
    """Return the sources or face ids that violate each invariant, by the invariant's name."""
    dataset = _read_dataset(store)
    return {invariant.name: invariant.find_violations(dataset) for invariant in INVARIANTS}


def list_failed_checks(store: ProjectStore) -> list[str]:
    return list_failed_invariants(_read_dataset(store))


def check_estimated_errors(store: ProjectStore) -> tuple[bool, dict[str, float]]:
    """Return whether the check passes, and the estimates. An earlier version stored none."""
    record = read_run_record(store.layout.dataset_directory)
    estimates = record.estimated_errors.model_dump() if record.estimated_errors else {}
    return sum(estimates.values()) <= MAX_ERROR_FRACTION * record.rounds[-1].face_count, estimates


def _read_dataset(store: ProjectStore) -> PublishedDataset:
    return read_published_dataset(store.layout.dataset_directory, store.file_index.files["source"])
