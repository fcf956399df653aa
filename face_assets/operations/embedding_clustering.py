"""Steps 5 to 7 on precomputed embeddings, without a project."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq
from numpy.typing import ArrayLike

from face_assets.clustering.clusters import NO_CLUSTER
from face_assets.clustering.embedding_dataset import BLOCK_ROW_COUNT, EmbeddingDataset
from face_assets.clustering.impostor_priors import estimate_prior_from_sample
from face_assets.clustering.impostors import estimate_impostor_statistics
from face_assets.clustering.metrics import compute_clustering_metrics
from face_assets.clustering.partitioned.partitions import needs_partitions
from face_assets.clustering.partitioned.workspace import Workspace
from face_assets.clustering.passes import ClusteringPass
from face_assets.clustering.search import SearchResult, resolve_search_thresholds, search_shards
from face_assets.clustering.steps import (
    ClusterAssignments,
    PassScope,
    run_merge_step,
    run_prune_step,
)
from face_assets.config import ClusteringSettings, parse_clustering_settings
from face_assets.errors import InputError
from face_assets.models.devices import use_device
from face_assets.schemas import CLUSTER_LABELS, DropReason
from face_assets.sources.embedding_files import (
    EmbeddingReader,
    open_embedding_array,
    open_embedding_file,
    read_true_labels,
)
from face_assets.storage.atomic import write_atomically
from face_assets.storage.damage import PARSE_ERRORS
from face_assets.storage.tables import write_table
from face_assets.utils.memory import resolve_memory_limit
from face_assets.utils.progress import create_progress_bar
from face_assets.utils.threads import limit_native_threads

# The Parquet metadata that marks a result, which the next run may overwrite.
WRITER_KEY = "written_by"
WRITER_NAME = "face-assets cluster"
METRIC_DECIMALS = 4


@dataclass(frozen=True)
class ClusteringResult:
    labels: pl.DataFrame  # schemas.CLUSTER_LABELS
    metrics: dict[str, float]  # counts, thresholds and, given true labels, BCubed and pairwise F


def cluster_embeddings(
    embeddings: ArrayLike | Path,
    *,
    output_directory: Path | None = None,
    embedding_dim: int | None = None,
    column: str | None = None,
    true_labels: Path | ArrayLike | None = None,
    settings: Mapping[str, object] | None = None,
) -> ClusteringResult:
    """Assign an identity to each embedding.

    Args:
        embeddings: Shape (row_count, embedding_dim), or a .npy, .parquet or .bin file. The rows
            need not be normalized.
        output_directory: Where to write labels.parquet, if anywhere. It also takes the temporary
            files of a large collection, in place of the system's temporary directory.
        embedding_dim: Required for a .bin file, and checked for the other inputs.
        column: The Parquet column that holds the embeddings, if there are several.
        true_labels: One label a row, to compute the metrics: an array, a .npy or a text file.
        settings: Values of `ClusteringSettings`, by dotted name.
    """
    parsed_settings = parse_clustering_settings(settings)
    if isinstance(embeddings, str | Path):
        reader = open_embedding_file(Path(embeddings), embedding_dim, column)
    else:
        reader = open_embedding_array(embeddings, embedding_dim, column)
    if isinstance(true_labels, str):
        true_labels = Path(true_labels)
    truth = None if true_labels is None else read_true_labels(true_labels, reader.row_count)
    output_path = None if output_directory is None else _prepare_output_path(output_directory)

    with use_device(parsed_settings.device):
        assignments, measurements = _run_clustering(reader, parsed_settings, output_directory)
    labels = _build_label_table(assignments)
    del assignments  # frees 20 bytes a row
    if output_path:
        with write_atomically(output_path) as temporary_path:
            write_table(temporary_path, CLUSTER_LABELS, labels, metadata={WRITER_KEY: WRITER_NAME})

    identities = labels["identity"]
    if truth is not None and len(truth):
        measurements |= compute_clustering_metrics(identities, truth)
    counts = {
        "rows": len(labels),
        "identities": identities.drop_nulls().n_unique(),
        "dropped": identities.null_count(),
    }
    rounded = {name: round(value, METRIC_DECIMALS) for name, value in measurements.items()}
    return ClusteringResult(labels, counts | rounded)


def _run_clustering(
    reader: EmbeddingReader, settings: ClusteringSettings, output_directory: Path | None
) -> tuple[ClusterAssignments, dict[str, float]]:
    """Return the assignments, and the thresholds of the search and of the last merge pass."""
    read_blocks = partial(reader.read_normalized_blocks, BLOCK_ROW_COUNT)
    dataset = EmbeddingDataset(
        read_blocks,
        reader.embedding_dim,
        photo_indices=np.arange(reader.row_count, dtype=np.int32),
        quality=np.ones(reader.row_count, np.float32),
    )
    workspace = Workspace(output_directory, resolve_memory_limit(settings.memory_limit))
    with limit_native_threads():
        sample = dataset.sample_embeddings()
        impostors = estimate_impostor_statistics(sample, estimate_prior_from_sample(sample))
        thresholds = resolve_search_thresholds(impostors, settings.search)._asdict()
        if needs_partitions(dataset, workspace):  # the merge step searches each bucket
            own_rows = dataset.photo_indices
            search_result = SearchResult(own_rows, np.zeros(len(own_rows), bool))
        else:
            search_result = search_shards(read_blocks(), impostors, settings.search)

        def record_thresholds(merge_pass: ClusteringPass, _scope: PassScope) -> None:
            thresholds.update(merge_pass.describe_thresholds())

        with _show_progress("merge", workspace) as tracked:
            merged = run_merge_step(
                dataset,
                search_result,
                impostors,
                settings,
                on_pass=record_thresholds,
                workspace=tracked,
            )
        with _show_progress("prune", workspace) as tracked:
            pruned = run_prune_step(dataset, merged, impostors, settings, workspace=tracked)
    return pruned, thresholds


@contextmanager
def _show_progress(step_name: str, workspace: Workspace) -> Iterator[Workspace]:
    with create_progress_bar(step_name, None, " tasks") as progress_bar:
        yield replace(workspace, on_task_done=progress_bar.update)


def _prepare_output_path(output_directory: Path) -> Path:
    """Create the directory before the clustering runs, and refuse to replace a user's file."""
    path = output_directory / CLUSTER_LABELS.file_name
    if os.path.lexists(path) and not _is_previous_result(path):
        raise InputError(
            f"{path} is not a result of `cluster`: "
            "move it, or choose another output_directory (--out)."
        )
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"output_directory={output_directory} (--out) cannot be created: {error.strerror}."
        ) from error
    return path


def _is_previous_result(path: Path) -> bool:
    with suppress(OSError, *PARSE_ERRORS):
        metadata = pq.read_metadata(path).metadata or {}
        return metadata.get(WRITER_KEY.encode()) == WRITER_NAME.encode()
    return False


def _build_label_table(assignments: ClusterAssignments) -> pl.DataFrame:
    """A near duplicate is not dropped: it has the identity and the confidence of its original."""
    original_rows = assignments.original_rows
    table = pl.DataFrame(
        {
            "row": np.arange(len(original_rows)),
            "identity": assignments.inherited_cluster_indices,
            "confidence": assignments.confidence[original_rows],
            "duplicate_of": original_rows,
        }
    )
    is_kept = pl.col("identity") != NO_CLUSTER
    is_duplicate = pl.col("duplicate_of") != pl.col("row")
    table = table.with_columns(
        identity=pl.when(is_kept).then("identity"),
        confidence=pl.when(is_kept).then("confidence"),
        duplicate_of=pl.when(is_duplicate).then("duplicate_of"),
        dropped=pl.when(~is_kept).then(pl.lit(DropReason.AMBIGUOUS.value)),
    )
    return CLUSTER_LABELS.conform_rows(table)
