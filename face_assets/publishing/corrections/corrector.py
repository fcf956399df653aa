"""Applying a user's corrections to a round's clusters, in the order of their rows."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
from polars import col

from face_assets.errors import DamagedFileError
from face_assets.publishing.corrections import anchors
from face_assets.publishing.corrections.editor import (
    NO_CLUSTER,
    ClusterEditor,
    ClusterIndex,
    EmbeddingReader,
)
from face_assets.publishing.corrections.edits import locate_corrections
from face_assets.publishing.corrections.parser import Correction
from face_assets.schemas import DropReason
from face_assets.storage.damage import report_damaged_output
from face_assets.utils.arrays import FloatArray, IntArray

# Face ids to embeddings of shape (face_count, embedding_dim), with zeros for a face that has none.
type EmbeddingLoader = Callable[[pl.Series], FloatArray]


@dataclass(frozen=True)
class CorrectedClusters:
    faces: pl.DataFrame  # with the corrected `cluster`, `confidence`, `dropped` and `duplicate_of`
    corrections: Sequence[Correction] = ()
    ineffective_corrections: Sequence[Correction] = ()  # their faces are absent or dropped
    given_names: dict[int, str] = field(default_factory=dict)  # by cluster
    split_from: dict[int, int] = field(default_factory=dict)  # each new cluster's original, or -1
    merged_into: dict[int, int] = field(default_factory=dict)  # each removed cluster's successor


def apply_corrections(
    faces: pl.DataFrame,
    corrections: Sequence[Correction],
    load_embeddings: EmbeddingLoader,
    previous_manifest_path: Path,
    anchors_path: Path,
) -> CorrectedClusters:
    """Apply `corrections` to `faces`, which has the rows of `join_face_tables`."""
    if not corrections:
        return CorrectedClusters(faces)
    row_anchors = _bind_and_store_anchors(corrections, faces, previous_manifest_path, anchors_path)
    indexed_faces = faces.lazy().with_row_index()
    located, original_indices = locate_corrections(corrections, row_anchors, indexed_faces)
    clusters = faces["cluster"].fill_null(NO_CLUSTER).to_numpy()
    referenced_faces = [face for row in located for face in (*row.faces, *row.targets)]
    referenced_faces += original_indices.values()
    read_embeddings = _create_reader(faces["face_id"], clusters, referenced_faces, load_embeddings)
    editor = ClusterEditor(ClusterIndex(clusters), original_indices, read_embeddings)
    ineffective_corrections = editor.apply_corrections(located)
    return CorrectedClusters(
        faces=_build_face_table(faces, editor),
        corrections=corrections,
        ineffective_corrections=ineffective_corrections,
        given_names=editor.given_names,
        split_from=editor.split_from,
        merged_into=editor.merged_into,
    )


def _bind_and_store_anchors(
    corrections: Sequence[Correction], faces: pl.DataFrame, manifest_path: Path, anchors_path: Path
) -> list[anchors.RowAnchors]:
    stored = anchors.read_anchors(anchors_path)
    current = faces.lazy().with_columns(identity=pl.lit(None, pl.String))
    current = current.select(anchors.CANDIDATE_COLUMNS)
    result = None
    with suppress(DamagedFileError), report_damaged_output(manifest_path):  # or it is missing
        previous = pl.scan_parquet(manifest_path, glob=False).select(anchors.CANDIDATE_COLUMNS)
        candidates = pl.concat([previous.drop_nulls("face_id"), current], how="vertical_relaxed")
        result = anchors.bind_corrections(corrections, candidates, stored)
    row_anchors, updated = result or anchors.bind_corrections(corrections, current, stored)
    anchors.write_anchors(anchors_path, updated)
    return row_anchors


def _create_reader(
    face_ids: pl.Series, clusters: IntArray, referenced: list[int], load_embeddings: EmbeddingLoader
) -> EmbeddingReader:
    """Each load scans all shards, so the first read loads every face that a row can affect."""
    is_affected = np.isin(clusters, clusters[referenced]) & (clusters != NO_CLUSTER)
    is_affected[referenced] = True
    affected_faces = np.flatnonzero(is_affected)
    load_affected = cache(lambda: load_embeddings(face_ids.gather(affected_faces)))
    return lambda faces: load_affected()[affected_faces.searchsorted(faces)]


def _build_face_table(faces: pl.DataFrame, editor: ClusterEditor) -> pl.DataFrame:
    is_kept = col("cluster") != NO_CLUSTER
    is_reassigned = pl.row_index().is_in(list(editor.reassigned_faces))
    is_corrected = is_reassigned | pl.row_index().is_in(list(editor.propagated_faces))
    confidence = pl.when(is_reassigned).then(1).otherwise("confidence")
    corrected = pl.lit(DropReason.CORRECTED.value)
    drop_reason = pl.when(is_corrected).then(corrected).otherwise("dropped")
    return faces.with_columns(cluster=editor.clusters).with_columns(
        cluster=pl.when(is_kept).then("cluster"),
        confidence=pl.when(is_kept).then(confidence),
        dropped=pl.when(~is_kept).then(drop_reason),
        duplicate_of=pl.when(~is_reassigned).then("duplicate_of"),
    )
