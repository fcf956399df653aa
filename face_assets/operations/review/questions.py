"""One question: which of a few candidates, if any, shows the same person as some subject faces."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from face_assets.operations.review.browsing import Document, describe_face
from face_assets.operations.review.edited_dataset import EditedDataset
from face_assets.publishing.corrections.writer import Row
from face_assets.utils.arrays import IntArray

SHOWN_FACE_COUNT = 6  # of a group. Each of many candidates shows half as many
FEW_CANDIDATE_COUNT = 2


class Kind(StrEnum):
    MERGE = "merge"  # an identity, against other identities
    SPLIT = "split"  # the smaller part of an identity, against the rest and other identities
    BELONG = "belong"  # a kept face, against the rest of its identity and other identities
    RESTORE = "restore"  # a dropped face, against identities


class Subject(NamedTuple):
    kind: Kind
    key: int  # a cluster for MERGE and SPLIT, and otherwise a face


class Group(NamedTuple):
    cluster: int
    faces: IntArray  # the first one stands for the group in corrections.csv


@dataclass(frozen=True)
class Question:
    kind: Kind
    subject: Group
    candidates: list[Group]  # for SPLIT and BELONG, the first is the rest of the subject's identity

    def is_current(self, dataset: EditedDataset) -> bool:
        """Return whether each face is still in the cluster that it had when this was asked."""
        clusters = dataset.editor.clusters
        groups = (self.subject, *self.candidates)
        return all(np.all(clusters[group.faces] == group.cluster) for group in groups)

    def describe_groups(self, dataset: EditedDataset) -> Document:
        has_few_candidates = len(self.candidates) <= FEW_CANDIDATE_COUNT
        face_count = SHOWN_FACE_COUNT if has_few_candidates else SHOWN_FACE_COUNT // 2
        return {
            "kind": self.kind.value,
            "subject": _describe_group(dataset, self.subject, SHOWN_FACE_COUNT),
            "candidates": [_describe_group(dataset, each, face_count) for each in self.candidates],
        }

    def build_rows(self, dataset: EditedDataset, choice: int | None) -> list[Row]:
        """Return the corrections for the answer `candidates[choice]`, or for "none of them"."""
        face = dataset.table.get_face_id(self.subject.faces[0])
        targets = [dataset.table.get_face_id(group.faces[0]) for group in self.candidates]
        is_single_face = self.kind in (Kind.BELONG, Kind.RESTORE)
        if choice is None:
            rows = [Row("reject" if is_single_face else "separate", face, each) for each in targets]
            # Without labels, an unknown person is an identity of the dataset like any other.
            if self.kind is Kind.BELONG and dataset.record.settings["labels"] == "none":
                rows[0] = Row("split", face, targets[0])
            return rows
        if is_single_face:
            return [Row("move", face, targets[choice])]
        merge = Row("merge", targets[choice], face)
        is_split = self.kind is Kind.SPLIT and choice > 0
        return [Row("separate", face, targets[0]), merge] if is_split else [merge]


def _describe_group(dataset: EditedDataset, group: Group, max_face_count: int) -> Document:
    """Show the face that stands for the group, and others from its best to its worse faces."""
    face_count = min(len(group.faces), max_face_count)
    shown_faces = group.faces[np.arange(face_count) * len(group.faces) // face_count]
    faces = [describe_face(dataset, face) for face in shown_faces.tolist()]
    return {"identity": faces[0]["identity"], "face_count": len(group.faces), "faces": faces}
