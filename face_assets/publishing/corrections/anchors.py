"""Binding each row of the corrections to anchors: the face keys that its references denote.

A reference is a face id, the source of a photo with one face, an identity, or a name that an
earlier row gave. A row is bound once, to the dataset that the user saw when writing it. Its
anchors are stored, so it stays valid after a rename, a merge or another clustering.
"""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import polars as pl
from polars import col
from pydantic import BaseModel, TypeAdapter

from face_assets.errors import InputError
from face_assets.publishing.corrections.parser import FACE_ACTIONS, Correction, compute_row_digests
from face_assets.publishing.corrections.writer import lock_corrections
from face_assets.schemas import build_face_key
from face_assets.storage.atomic import write_atomically
from face_assets.storage.damage import report_damaged_registry

MAX_ANCHOR_COUNT = 7  # an identity's most confident faces, which vote on its cluster
REFERENCE_COLUMNS = ["face_id", "source", "identity"]  # in order of precedence
CANDIDATE_COLUMNS = [*REFERENCE_COLUMNS, "sha256", "confidence", "duplicate_of"]


class RowAnchors(BaseModel):
    face_keys: list[str]
    target_keys: list[str]
    is_duplicate: bool = False  # whether the user saw `face` as a rejected duplicate


class StoredAnchors(BaseModel):
    rows: dict[str, RowAnchors] | None  # by row digest. None in a file of an earlier version
    references: dict[str, list[str]]  # by hash: what a reference denoted when it was last used


def bind_corrections(
    corrections: Sequence[Correction], faces: pl.LazyFrame, stored: StoredAnchors
) -> tuple[list[RowAnchors], StoredAnchors]:
    """Return each row's anchors, and the anchors to store.

    Args:
        faces: `CANDIDATE_COLUMNS` of the published faces, followed by any newer faces.
    """
    digests = compute_row_digests(corrections)
    stored_rows = stored.rows or {}
    unbound = {
        digest: correction
        for digest, correction in zip(digests, corrections, strict=True)
        if digest not in stored_rows
    }
    binder = _RowBinder(list(unbound.values()), faces, stored)
    rows = stored_rows | {digest: binder.bind_row(row) for digest, row in unbound.items()}
    rows = {digest: rows[digest] for digest in digests}
    return list(rows.values()), StoredAnchors(rows=rows, references=binder.references)


def read_anchors(path: Path) -> StoredAnchors:
    if not path.exists():
        return StoredAnchors(rows={}, references={})
    adapter: TypeAdapter[StoredAnchors | dict[str, list[str]]]
    adapter = TypeAdapter(StoredAnchors | dict[str, list[str]])
    with report_damaged_registry(path, "each correction is resolved again"):
        stored = adapter.validate_json(path.read_bytes())
    return StoredAnchors(rows=None, references=stored) if isinstance(stored, dict) else stored


def write_anchors(path: Path, anchors: StoredAnchors) -> None:
    """Replace the stored rows, but keep the references that the review app has added meanwhile."""
    with lock_corrections(path):
        references = read_anchors(path).references | anchors.references
        with write_atomically(path) as temporary_path:
            merged = StoredAnchors(rows=anchors.rows, references=references)
            temporary_path.write_text(merged.model_dump_json())


def record_face_keys(path: Path, keys_by_face_id: Mapping[str, str]) -> None:
    """Keep these ids resolvable, even if a run in progress publishes the faces under new ids."""
    with lock_corrections(path):
        references = {_hash_reference(face_id): [key] for face_id, key in keys_by_face_id.items()}
        write_anchors(path, StoredAnchors(rows=read_anchors(path).rows, references=references))


class _RowBinder:
    """Binds the rows that were written since the dataset was published, in their order."""

    def __init__(
        self, corrections: Sequence[Correction], faces: pl.LazyFrame, stored: StoredAnchors
    ) -> None:
        self.references = dict(stored.references)
        self._legacy_references = stored.references if stored.rows is None else {}
        self._keys_by_given_name: dict[str, list[str]] = {}
        self._reassigned_keys: set[str] = set()  # they no longer represent their identity
        cells = [cell for row in corrections for cell in row.references]
        matches = (
            (faces if cells else faces.clear())
            .filter(pl.any_horizontal(col(REFERENCE_COLUMNS).is_in(cells)))
            .with_columns(key=build_face_key())
            .collect(engine="streaming")
        )
        published = matches.unique("face_id", keep="first", maintain_order=True)
        duplicates = published.drop_nulls("duplicate_of")
        self._duplicate_references = {*duplicates["face_id"], *duplicates["source"]}
        ranked = matches.sort("confidence", descending=True, nulls_last=True, maintain_order=True)
        distinct_keys = col("key").unique(maintain_order=True)
        self._keys_by_column = {
            column: dict(
                ranked.filter(col(column).is_in(cells)).group_by(column).agg(distinct_keys).rows()
            )
            for column in REFERENCE_COLUMNS
        }

    def bind_row(self, row: Correction) -> RowAnchors:
        face_keys = self._bind_reference(row, row.face, must_be_face=row.action in FACE_ACTIONS)
        target_keys = []
        if row.action == "name":
            self._keys_by_given_name[row.target] = face_keys
            self.references[_hash_reference(row.target)] = face_keys
        elif row.target:
            target_keys = self._bind_reference(row, row.target, must_be_face=False)
        if row.action in FACE_ACTIONS:
            self._reassigned_keys.update(face_keys)
        is_legacy = not row.review_id and _hash_reference(row.face) in self._legacy_references
        is_duplicate = row.face in self._duplicate_references and not is_legacy
        return RowAnchors(face_keys=face_keys, target_keys=target_keys, is_duplicate=is_duplicate)

    def _bind_reference(self, row: Correction, reference: str, must_be_face: bool) -> list[str]:
        reference_hash = _hash_reference(reference)
        keys = None
        if reference not in self._keys_by_given_name:
            keys = self._legacy_references.get(reference_hash)
        if keys is None:
            keys = self._find_keys(row, reference, must_be_face)
        if keys is None:
            keys = self.references.get(reference_hash)
        if keys is None and not row.review_id:
            raise InputError(
                f"{row.location}: {reference!r} is no face id, photo with a face, or identity."
            )
        self.references[reference_hash] = keys or []
        return keys or []

    def _find_keys(self, row: Correction, reference: str, must_be_face: bool) -> list[str] | None:
        face_keys, photo_keys, identity_keys = (
            self._keys_by_column[column].get(reference) for column in REFERENCE_COLUMNS
        )
        if not face_keys and photo_keys and len(photo_keys) > 1:
            raise InputError(
                f"{row.location}: {reference} shows {len(photo_keys)} faces: give a face_id."
            )
        identity_keys = self._keys_by_given_name.get(reference, identity_keys)
        if face_keys or photo_keys or identity_keys is None:
            return face_keys or photo_keys
        if must_be_face:
            raise InputError(
                f"{row.location}: {row.action} takes a face, and {reference} is an identity."
            )
        remaining_keys = [key for key in identity_keys if key not in self._reassigned_keys]
        return remaining_keys[:MAX_ANCHOR_COUNT]


def _hash_reference(reference: str) -> str:
    """A reference can be a person's name, so only its hash is stored."""
    return hashlib.sha256(reference.encode()).hexdigest()
