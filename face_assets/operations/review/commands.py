"""Translating an edit of selected faces or identities to rows of corrections.csv.

Each row names faces that the identity has at this moment, so it means what the user sees.
"""

from collections.abc import Sequence

import numpy as np

from face_assets.errors import InputError
from face_assets.operations.review.edited_dataset import EditedDataset
from face_assets.publishing.corrections.editor import NO_CLUSTER
from face_assets.publishing.corrections.parser import describe_invalid_name
from face_assets.publishing.corrections.writer import Row
from face_assets.schemas import DropReason

MAX_EDIT_FACE_COUNT = 10_000


def drop_faces(dataset: EditedDataset, face_ids: Sequence[str]) -> list[Row]:
    faces = _find_faces(dataset, face_ids)
    rows = [
        Row("drop", face_id)
        for face_id, face in faces.items()
        if dataset.get_drop_reason(face) != DropReason.DUPLICATE
    ]
    if not rows:
        raise InputError(
            "A duplicate is not in the dataset. To drop the picture, drop its original."
        )
    return rows


def move_faces(dataset: EditedDataset, face_ids: Sequence[str], identity: str) -> list[Row]:
    target = _get_representative(dataset, dataset.find_cluster(identity))
    return [Row("move", face_id, target) for face_id in _find_restorable_faces(dataset, face_ids)]


def split_faces(dataset: EditedDataset, face_ids: Sequence[str]) -> list[Row]:
    """The faces become a new identity."""
    faces = _find_restorable_faces(dataset, face_ids)
    selected = np.array(list(faces.values()))
    first_face, *other_faces = dataset.rank_faces(selected).tolist()
    first_id = dataset.table.get_face_id(first_face)
    cluster = int(dataset.editor.clusters[first_face])
    target = ""
    if cluster != NO_CLUSTER:
        remaining = np.setdiff1d(dataset.editor.get_members(cluster), selected)
        if len(remaining):
            target = dataset.table.get_face_id(dataset.rank_faces(remaining)[0])
        elif len(selected) == len(dataset.editor.get_members(cluster)):
            raise InputError(f"These are all the faces of {dataset.get_name(cluster)!r}.")
    moves = [Row("move", dataset.table.get_face_id(face), first_id) for face in other_faces]
    return [Row("split", first_id, target), *moves]


def drop_identities(dataset: EditedDataset, identities: Sequence[str]) -> list[Row]:
    members = [dataset.editor.get_members(dataset.find_cluster(name)) for name in identities]
    return drop_faces(dataset, [dataset.table.get_face_id(f) for faces in members for f in faces])


def merge_identities(dataset: EditedDataset, identities: Sequence[str]) -> list[Row]:
    clusters = dict.fromkeys(map(dataset.find_cluster, identities))
    if len(clusters) < 2:
        raise InputError("A merge needs at least two identities.")
    first, *others = clusters
    rows = []
    for index, other in enumerate(others):
        face_ids = [_get_representative(dataset, cluster) for cluster in (first, other)]
        if links := dataset.editor.find_cannot_links({first, *others[:index]}, other):
            face_ids = [dataset.table.get_face_id(face) for face in links[0]]  # to overrule it
        rows.append(Row("merge", *face_ids))
    return rows


def name_identity(dataset: EditedDataset, identity: str, name: str) -> list[Row]:
    cluster = dataset.find_cluster(identity)
    name = name.strip()
    if problem := describe_invalid_name(name) if name else "The name is empty":
        raise InputError(f"{problem}.")
    for other_cluster, other_name in enumerate(dataset.list_names()):
        is_same_name = other_name.casefold() == name.casefold() and other_cluster != cluster
        if is_same_name and len(dataset.editor.get_members(other_cluster)):
            raise InputError(f"Another identity is called {other_name!r}. Merge the two instead.")
    return [Row("name", _get_representative(dataset, cluster), name)]


def _get_representative(dataset: EditedDataset, cluster: int) -> str:
    return dataset.table.get_face_id(dataset.rank_faces(dataset.editor.get_members(cluster))[0])


def _find_faces(dataset: EditedDataset, face_ids: Sequence[str]) -> dict[str, int]:
    if not 0 < len(face_ids) <= MAX_EDIT_FACE_COUNT:
        raise InputError(
            f"An edit takes 1 to {MAX_EDIT_FACE_COUNT:,} faces, not {len(face_ids):,}."
        )
    return {face_id: dataset.table.find_face(face_id) for face_id in face_ids}


def _find_restorable_faces(dataset: EditedDataset, face_ids: Sequence[str]) -> dict[str, int]:
    faces = _find_faces(dataset, face_ids)
    duplicates = [f for f in faces.values() if dataset.get_drop_reason(f) == DropReason.DUPLICATE]
    columns = ["source", "sha256", "duplicate_of"]
    for source, sha256, original_id, _ in dataset.table.read_rows(duplicates, columns).rows():
        original = dataset.table.read_rows([dataset.table.find_face(original_id)], columns)
        if original["sha256"][0] == sha256:
            raise InputError(
                f"{source} is the same file as {original['source'][0]}: edit that one."
            )
    return faces
