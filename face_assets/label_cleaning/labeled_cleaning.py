"""Cleaning a collection whose files have labels."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import polars as pl

from face_assets.clustering.embedding_dataset import EmbeddingDataset
from face_assets.clustering.impostors import ImpostorStatistics
from face_assets.config import AmcSettings
from face_assets.label_cleaning.amc.domains import Domain
from face_assets.label_cleaning.assignment import build_assignments, build_empty_assignments
from face_assets.label_cleaning.collection import build_face_collection
from face_assets.label_cleaning.label_merging import find_identities
from face_assets.label_cleaning.label_status import build_label_assignments
from face_assets.label_cleaning.noise_detection import detect_label_noise
from face_assets.label_cleaning.noisy_labels import parse_noisy_labels
from face_assets.label_cleaning.result import CleaningResult


def clean_labels(
    faces: pl.DataFrame,
    embeddings: EmbeddingDataset,
    impostors: ImpostorStatistics,
    settings: AmcSettings,
    *,
    labels: pl.Series,
    forgotten_labels: Collection[str] = (),
    cleaner_path: Path | None = None,
    real_source: Domain | None = None,
    temporary_directory: Path | None = None,
) -> CleaningResult:
    """Find each label's person, merge the labels of one person, and drop or reassign the noise.

    Args:
        faces: The merge step's ASSIGNMENTS, plus `source`, `claimed_name`, `yaw` and `norm`,
            in the order of `embeddings`.
        labels: Every label of the input, those without a usable face included.
        forgotten_labels: The `labels` that must not become an identity.
        cleaner_path: A saved cleaner, to apply without training.
        real_source: The result of `build_real_source`, to train on.
        temporary_directory: For the embeddings of a large collection.
    """
    collection = build_face_collection(faces, embeddings, impostors, temporary_directory)
    noisy_labels = parse_noisy_labels(faces, labels, forgotten_labels)
    identities = find_identities(collection, noisy_labels)
    if identities is None:
        result = CleaningResult(build_empty_assignments(noisy_labels))
    else:
        detection = detect_label_noise(
            identities.cores, settings, cleaner_path=cleaner_path, real_source=real_source
        )
        result = CleaningResult(
            assignments=build_assignments(noisy_labels, identities, detection.predictions),
            metrics=detection.metrics,
            curves=detection.curves,
            cleaner=detection.cleaner,
        )
    label_assignments = build_label_assignments(noisy_labels, identities, result.assignments)
    status_counts = label_assignments["status"].value_counts().sort("status")
    metrics = {f"names_{status}": count for status, count in status_counts.rows()}
    return replace(result, label_assignments=label_assignments, metrics=metrics | result.metrics)
