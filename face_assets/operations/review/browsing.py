"""Pages of identities and of faces, filtered and sorted."""

import unicodedata
from typing import Any, Literal

import numpy as np
import polars as pl
from polars import col
from pydantic import BaseModel, Field

from face_assets.errors import InputError
from face_assets.operations.review.edited_dataset import EditedDataset
from face_assets.publishing.corrections.editor import NO_CLUSTER
from face_assets.schemas import DropReason
from face_assets.utils.arrays import BoolArray, FloatArray, IntArray

MAX_PAGE_SIZE = 5000
CARD_DOUBTFUL_FACE_COUNT = 2  # beside the identity's best face
MAX_LISTED_FILE_COUNT = 20
YAW_RANGES = {"frontal": (0, 20), "turned": (20, 50), "profile": (50, np.inf)}  # degrees

type Document = dict[str, Any]


class PageQuery(BaseModel):
    search: str = ""
    source: str = ""  # a value of `source_name`
    max_confidence: float = 1
    offset: int = Field(0, ge=0)
    limit: int = Field(60, ge=1, le=MAX_PAGE_SIZE)


class IdentityQuery(PageQuery):
    sort: Literal["confidence", "largest", "smallest", "name"] = "confidence"
    min_size: int = 1
    max_size: int | None = None


class FaceQuery(PageQuery):
    sort: Literal["confidence", "pose", "quality", "file"] = "confidence"
    identity: str = ""
    outcome: Literal["", "kept", "dropped"] | DropReason = ""
    pose: Literal["", "frontal", "turned", "profile"] = ""


def select_highest(scores: FloatArray | IntArray, count: int) -> IntArray:
    """Return the indices of the `count` highest scores in order, and of ties by index."""
    indices = np.arange(min(len(scores), count))
    if len(scores) > count:
        threshold = np.partition(scores, -count)[-count]
        ties = np.flatnonzero(scores == threshold)[:count]
        indices = np.concatenate([np.flatnonzero(scores > threshold), ties])[:count]
    return indices[np.argsort(-scores[indices], kind="stable")]


def describe_face(dataset: EditedDataset, face: int) -> Document:
    cluster = int(dataset.editor.clusters[face])
    is_reassigned = face in dataset.editor.reassigned_faces
    return {
        "id": dataset.table.get_face_id(face),
        "identity": None if cluster == NO_CLUSTER else dataset.get_name(cluster),
        "dropped": dataset.get_drop_reason(face),
        "confidence": 1.0 if is_reassigned else round(float(dataset.table.confidence[face]), 3),
        "is_pending": is_reassigned or cluster != int(dataset.published.clusters[face]),
    }


def describe_identity(dataset: EditedDataset, cluster: int) -> Document:
    members = dataset.editor.get_members(cluster)
    best_face, others = np.split(dataset.rank_faces(members), [1])
    doubtful = others[select_highest(-dataset.table.confidence[others], CARD_DOUBTFUL_FACE_COUNT)]
    faces = [describe_face(dataset, face) for face in (*best_face.tolist(), *doubtful.tolist())]
    return {
        "name": dataset.get_name(cluster),
        "face_count": len(members),
        "face_ids": [face["id"] for face in faces],
        "min_confidence": min(face["confidence"] for face in faces),
        "is_pending": cluster in dataset.editor.changed_clusters,
    }


def list_identities(dataset: EditedDataset, query: IdentityQuery) -> Document:
    sizes = dataset.count_faces()
    min_confidence = np.resize(dataset.published_min_confidence, len(sizes))
    for cluster in dataset.editor.changed_clusters:
        members = dataset.editor.get_members(cluster)
        members = members[~np.isin(members, list(dataset.editor.reassigned_faces))]
        min_confidence[cluster] = dataset.table.confidence[members].min(initial=1)
    is_match = (sizes >= max(query.min_size, 1)) & (sizes <= (query.max_size or np.inf))
    is_match &= min_confidence <= query.max_confidence
    names = pl.Series(
        dataset.list_names() if query.search or query.sort == "name" else [], dtype=pl.String
    )
    if query.search:
        is_match &= (
            names.to_frame("name").select(_match_text("name", query.search))["name"].to_numpy()
        )
    if query.source:
        source_clusters = dataset.editor.clusters[_match_source(dataset, query.source)]
        is_match &= np.bincount(source_clusters + 1, minlength=len(sizes) + 1)[1:] > 0
    scores: FloatArray | IntArray
    match query.sort:
        case "confidence":  # one face alone cannot be the wrong one
            scores = -(min_confidence + (sizes == 1))
        case "name":
            scores = -names.str.to_lowercase().rank("ordinal").to_numpy().astype(int)
        case _:
            scores = sizes if query.sort == "largest" else -sizes
    page = _select_page(is_match, scores, query)
    return {"total": int(is_match.sum()), "items": [describe_identity(dataset, c) for c in page]}


def list_faces(dataset: EditedDataset, query: FaceQuery) -> Document:
    table, clusters = dataset.table, dataset.editor.clusters
    is_match = table.is_face.copy()
    if query.identity:
        try:
            is_match &= clusters == dataset.find_cluster(query.identity)
        except InputError:  # an edit has emptied, merged or renamed it
            is_match[:] = False
    if query.outcome:
        is_match &= _match_outcome(dataset, query.outcome)
    if query.source:
        is_match &= _match_source(dataset, query.source)
    if query.pose:
        min_yaw, max_yaw = YAW_RANGES[query.pose]
        is_match &= (table.absolute_yaw >= min_yaw) & (table.absolute_yaw < max_yaw)
    if query.max_confidence < 1:
        is_match &= (table.confidence <= query.max_confidence) & (clusters != NO_CLUSTER)
    files = []
    if query.search:
        is_named = table.match_rows(_match_text("source", query.search))
        is_match &= is_named
        faceless_rows = np.flatnonzero(is_named & ~table.is_face)[:MAX_LISTED_FILE_COUNT]
        files = table.read_rows(faceless_rows.tolist(), ["source", "dropped"]).to_dicts()
    scores: FloatArray | IntArray
    match query.sort:
        case "confidence":
            scores = np.where(clusters == NO_CLUSTER, np.float32(-2), -table.confidence)
        case "file":
            scores = np.zeros(len(table), np.int8)
        case _:
            scores = table.absolute_yaw if query.sort == "pose" else table.quality
    items = [describe_face(dataset, face) for face in _select_page(is_match, scores, query)]
    return {"total": int(is_match.sum()), "items": items, "files_without_faces": files}


def _select_page(is_match: BoolArray, scores: FloatArray | IntArray, query: PageQuery) -> list[int]:
    ranked = select_highest(scores[is_match].astype(np.float32), query.offset + query.limit)
    return np.flatnonzero(is_match)[ranked[query.offset :]].tolist()


def _match_outcome(dataset: EditedDataset, outcome: str) -> BoolArray:
    is_dropped = dataset.editor.clusters == NO_CLUSTER
    if outcome in ("kept", "dropped"):
        return is_dropped == (outcome == "dropped")
    has_reason = np.isin(
        dataset.table.codes["dropped"], dataset.table.find_codes("dropped", [outcome])
    )
    corrected_faces = dataset.editor.reassigned_faces | dataset.editor.propagated_faces
    has_reason[list(corrected_faces)] = outcome == DropReason.CORRECTED
    return is_dropped & has_reason


def _match_source(dataset: EditedDataset, source: str) -> BoolArray:
    table = dataset.table
    return np.isin(table.codes["source_name"], table.find_codes("source_name", [source]))


def _match_text(column: str, text: str) -> pl.Expr:
    """A file name may be composed (NFC) or decomposed (NFD), whichever the user types."""
    forms = {unicodedata.normalize(form, text.strip().lower()) for form in ("NFC", "NFD")}
    return col(column).str.to_lowercase().str.contains_any(list(forms))
