"""The published dataset, with the rows of corrections.csv that no run has applied yet."""

import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl
from polars import col

from face_assets.errors import InputError, OutdatedOutputError, ProjectError
from face_assets.execution.cache import StageCache
from face_assets.operations.review.embedding_cache import EmbeddingCache
from face_assets.operations.review.face_table import FaceTable
from face_assets.pipeline import build_pipeline
from face_assets.publishing.corrections import anchors, writer
from face_assets.publishing.corrections.editor import NO_CLUSTER, ClusterEditor, ClusterIndex
from face_assets.publishing.corrections.edits import LocatedCorrection, locate_corrections
from face_assets.publishing.corrections.parser import (
    Correction,
    compute_row_digests,
    read_corrections,
)
from face_assets.publishing.run_record import read_run_record
from face_assets.schemas import DropReason, build_face_key, match_face_keys
from face_assets.storage.project_store import ProjectStore
from face_assets.utils.arrays import FloatArray, IntArray

NEW_NAME_DIGITS = 6

type FileState = tuple[int, int, int] | None


def read_file_state(path: Path) -> FileState:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


class EditedDataset:
    """A cluster is the position of a published identity's name, or a later one for a new identity.

    Attributes:
        applied_rows: The rows that the published dataset reflects.
        pending_rows: The other rows, which `editor` has applied as the next run will.
    """

    def __init__(self, store: ProjectStore) -> None:
        self.store = store
        self.stage_cache = StageCache(store)
        self.manifest_state = read_file_state(store.layout.manifest_path)
        if not self.manifest_state:
            raise OutdatedOutputError(
                f"{store.layout.root} has no dataset yet: run `face-assets clean` first."
            )
        self.record = read_run_record(store.layout.dataset_directory)
        self.table = FaceTable(store.layout.manifest_path)
        self.published = ClusterIndex(self.table.codes["identity"])
        min_confidence = np.ones(self.published.cluster_count + 1, np.float32)
        np.minimum.at(min_confidence, self.published.clusters, self.table.confidence)
        self.published_min_confidence = min_confidence[:-1]  # the last entry is for dropped faces
        self._embeddings: EmbeddingCache | None = None
        self._embeddings_lock = threading.Lock()
        self._applied_digests = self.record.correction_digests
        self.corrections_state: FileState = None
        self._load_corrections()

    @property
    def undone_row_count(self) -> int:
        """The rows that the published dataset reflects, but that the file no longer has."""
        return self.record.correction_count - len(self.applied_rows)

    def is_published(self) -> bool:
        """Return False once a run or an erasure has replaced the manifest."""
        return read_file_state(self.store.layout.manifest_path) == self.manifest_state

    def open_embeddings(self) -> EmbeddingCache:
        with self._embeddings_lock:
            if not self._embeddings:
                round_count = len(self.record.rounds)
                stage = build_pipeline(round_count).rounds[round_count - 1].embeddings
                self._embeddings = EmbeddingCache(self.stage_cache.open_output(stage), self.table)
        return self._embeddings

    def reload_changed_corrections(self) -> None:
        if read_file_state(self.store.layout.corrections_path) != self.corrections_state:
            self._load_corrections()

    def append_edit(self, rows: Sequence[writer.Row]) -> str:
        """Save and apply rows whose references are face ids, and return their review id."""
        layout = self.store.layout
        face_ids = {row.face for row in rows}
        face_ids |= {row.target for row in rows if row.target and row.action != "name"}
        faces = self._read_faces_and_originals([*map(self.table.find_face, face_ids)])
        keys = dict(faces.select("face_id", build_face_key().alias("key")).rows())
        with writer.lock_corrections(layout.correction_targets_path):
            self.reload_changed_corrections()
            anchors.record_face_keys(layout.correction_targets_path, keys)
            review_id = writer.append_rows(layout.corrections_path, rows)
            self.corrections_state = read_file_state(layout.corrections_path)
        appended = [Correction(layout.corrections_path, 0, *row, review_id) for row in rows]
        no_anchors = anchors.StoredAnchors(rows={}, references={})
        row_anchors, _ = anchors.bind_corrections(appended, faces.lazy(), no_anchors)
        located, original_indices = locate_corrections(appended, row_anchors, faces.lazy())
        self._original_indices |= original_indices
        for duplicate in original_indices.keys() - self.editor.reassigned_faces:
            self.editor.original_indices[duplicate] = original_indices[duplicate]
        self.pending_rows += located
        self.editor.apply_corrections(located)
        return review_id

    def remove_edit(self, review_id: str) -> None:
        layout = self.store.layout
        with writer.lock_corrections(layout.correction_targets_path):
            self.reload_changed_corrections()
            writer.remove_rows(layout.corrections_path, review_id)
            self.corrections_state = read_file_state(layout.corrections_path)
        for rows in (self.applied_rows, self.pending_rows):
            rows[:] = [each for each in rows if each.row.review_id != review_id]
        self._replay_rows()

    def count_faces(self) -> IntArray:
        """Return the size of each cluster."""
        sizes = np.pad(
            self.published.sizes, (0, self.editor.cluster_count - len(self.published.sizes))
        )
        for cluster in self.editor.changed_clusters:
            sizes[cluster] = len(self.editor.get_members(cluster))
        return sizes

    def get_name(self, cluster: int) -> str:
        if cluster in self.editor.given_names:
            return self.editor.given_names[cluster]
        if cluster < self.published.cluster_count:
            return self.table.values["identity"][cluster]
        first_face_id = self.table.get_face_id(self.editor.first_faces[cluster])
        return f"new/{first_face_id[-NEW_NAME_DIGITS - 2 :]}"  # no published name has a slash

    def list_names(self) -> list[str]:
        names = list(self.table.values["identity"])
        names += [""] * (self.editor.cluster_count - len(names))
        for cluster in self.editor.changed_clusters:
            names[cluster] = self.get_name(cluster)
        return names

    def find_cluster(self, name: str) -> int:
        for cluster, each in enumerate(self.list_names()):
            if each == name and len(self.editor.get_members(cluster)):
                return cluster
        raise InputError(f"No identity is called {name!r}. It may have been merged or renamed.")

    def rank_faces(self, faces: IntArray) -> IntArray:
        """Return `faces` with the best representative of their identity first."""
        scores = self.table.confidence[faces] * self.table.quality[faces]
        return faces[np.argsort(-scores, kind="stable")]

    def get_drop_reason(self, face: int) -> str | None:
        if self.editor.clusters[face] != NO_CLUSTER:
            return None
        reason = self.table.get_value("dropped", face)
        is_corrected = reason is None or face in self.editor.reassigned_faces
        return DropReason.CORRECTED.value if is_corrected else reason

    def _load_corrections(self) -> None:
        layout = self.store.layout
        state = read_file_state(layout.corrections_path)
        corrections = read_corrections(layout.corrections_path)
        digests = compute_row_digests(corrections)
        if self._applied_digests is None:  # an earlier version recorded only their number
            self._applied_digests = digests[: self.record.correction_count]
        stored = anchors.read_anchors(layout.correction_targets_path)
        bound_digests = stored.rows or {}
        unbound = [
            row
            for digest, row in zip(digests, corrections, strict=True)
            if digest not in bound_digests
        ]
        row_anchors, _ = anchors.bind_corrections(
            corrections, self._read_candidates(unbound), stored
        )
        keys = [key for row in row_anchors for key in (*row.face_keys, *row.target_keys)]
        faces = self._read_faces_and_originals(
            self._find_rows(match_face_keys("sha256", keys)) if keys else []
        )
        located, self._original_indices = locate_corrections(corrections, row_anchors, faces.lazy())
        applied_digests = set(self._applied_digests)
        self.applied_rows: list[LocatedCorrection] = []
        self.pending_rows: list[LocatedCorrection] = []
        for digest, row in zip(digests, located, strict=True):
            (self.applied_rows if digest in applied_digests else self.pending_rows).append(row)
        self._replay_rows()
        self.corrections_state = state

    def _replay_rows(self) -> None:
        editor = ClusterEditor(self.published, dict(self._original_indices), self._read_embeddings)
        for located in self.applied_rows:
            editor.record_constraints(located)
            if located.row.action == "name":
                clusters = self.table.find_codes("identity", [located.row.target])
                editor.given_names |= dict.fromkeys(clusters, located.row.target)
        editor.apply_corrections(self.pending_rows)
        self.editor = editor

    def _read_embeddings(self, faces: IntArray) -> FloatArray:
        """While a run replaces the embeddings, an edit shows only on the faces that it names."""
        try:
            return self.open_embeddings().read_embeddings(faces)
        except ProjectError:
            return np.zeros((len(faces), 1), np.float32)

    def _read_candidates(self, corrections: list[Correction]) -> pl.LazyFrame:
        """Return the faces that these rows may denote. Only a typed reference needs a scan."""
        references = {reference for row in corrections for reference in row.references}
        indices = {reference: self.table.look_up_face(reference) for reference in references}
        faces = [index for index in indices.values() if index is not None]
        if texts := [reference for reference, index in indices.items() if index is None]:
            faces += self._find_rows(col("source").is_in(texts) | col("identity").is_in(texts))
        return self.table.read_rows(faces, anchors.CANDIDATE_COLUMNS).lazy()

    def _find_rows(self, predicate: pl.Expr) -> list[int]:
        return np.flatnonzero(self.table.match_rows(predicate) & self.table.is_face).tolist()

    def _read_faces_and_originals(self, indices: list[int]) -> pl.DataFrame:
        faces = self.table.read_rows(indices, anchors.CANDIDATE_COLUMNS)
        original_ids = set(faces["duplicate_of"].drop_nulls()) - set(faces["face_id"])
        if not original_ids:
            return faces
        originals = map(self.table.find_face, original_ids)
        return pl.concat([faces, self.table.read_rows(originals, anchors.CANDIDATE_COLUMNS)])
