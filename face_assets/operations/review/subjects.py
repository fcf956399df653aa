"""Selecting what to ask about, and finding the faces that a question compares."""

import numpy as np

from face_assets.extraction.quality import QUALITY_DROP_REASONS
from face_assets.operations.review.browsing import select_highest
from face_assets.operations.review.edited_dataset import EditedDataset
from face_assets.operations.review.questions import Group, Kind, Subject
from face_assets.publishing.corrections.editor import NO_CLUSTER
from face_assets.publishing.corrections.propagation import run_two_means
from face_assets.schemas import DropReason
from face_assets.utils.arrays import FloatArray, IntArray, l2_normalize

MAX_SUBJECTS_PER_KIND = 1000  # about an hour of answers
MAX_SAMPLED_FACE_COUNT = 200  # of a cluster, for its centroid
MAX_SPLIT_FACE_COUNT = 5000
POWER_ITERATIONS = 6
MIN_PART_FACE_COUNT = 2  # a part of one face is a BELONG question
# The other reasons are a rule of the user's, or leave no face to restore.
UNCERTAIN_DROP_REASONS = (
    DropReason.AMBIGUOUS,
    DropReason.LABEL_NOISE,
    DropReason.NO_DOMINANT_PERSON,
    DropReason.UNLABELLED,
    DropReason.CORRECTED,
)


def select_subjects(dataset: EditedDataset) -> list[Subject]:
    """Return the most doubtful subjects of each kind, by the manifest's `confidence`."""
    clusters, sizes = dataset.published.clusters, dataset.published.sizes
    confidence = dataset.table.confidence
    max_confidence = np.zeros(len(sizes) + 1, np.float32)  # the last entry is for dropped faces
    np.maximum.at(max_confidence, clusters, confidence)
    doubts = max_confidence[clusters] - confidence
    doubt_sums = np.zeros_like(max_confidence)
    np.add.at(doubt_sums, clusters, doubts)
    doubts[clusters == NO_CLUSTER] = -1
    scores = {
        Kind.MERGE: sizes * (1 - max_confidence[:-1]),
        Kind.SPLIT: doubt_sums[:-1],
        Kind.BELONG: doubts,
    }
    keys = {kind: select_highest(each, MAX_SUBJECTS_PER_KIND) for kind, each in scores.items()}
    keys[Kind.RESTORE] = select_dropped_faces(dataset, UNCERTAIN_DROP_REASONS)
    return [Subject(kind, key) for kind, values in keys.items() for key in values.tolist()]


def select_dropped_faces(dataset: EditedDataset, reasons: tuple[DropReason, ...]) -> IntArray:
    """Return the faces of the highest quality that were dropped for one of `reasons`."""
    table = dataset.table
    faces = np.flatnonzero(np.isin(table.codes["dropped"], table.find_codes("dropped", reasons)))
    return faces[select_highest(table.quality[faces].astype(np.float32), MAX_SUBJECTS_PER_KIND)]


class SubjectReader:
    """Reads groups of faces as the edits have left them.

    Attributes:
        extra_embeddings: Of faces that failed a quality check, which no stage has embedded.
    """

    def __init__(self, dataset: EditedDataset) -> None:
        self._dataset = dataset
        self._embeddings = dataset.open_embeddings()
        self.extra_embeddings: dict[int, FloatArray] = {}

    def sample_embeddings(self, faces: IntArray) -> FloatArray:
        sample = faces[:: 1 + len(faces) // MAX_SAMPLED_FACE_COUNT]
        embeddings = self._embeddings.read_embeddings(sample)
        for row in np.flatnonzero(~embeddings.any(axis=1)):
            embeddings[row] = self.extra_embeddings.get(sample[row], 0)
        return embeddings

    def get_published_doubt(self, subject: Subject, group: Group) -> float | None:
        """Return the manifest's probability that the subject is an error, if it states one."""
        dataset = self._dataset
        is_published = np.all(dataset.published.clusters[group.faces] == group.cluster)
        if subject.kind is Kind.RESTORE or not is_published:
            return None
        confidence = dataset.table.confidence
        max_confidence = float(confidence[dataset.published.get_members(group.cluster)].max())
        if subject.kind is Kind.MERGE:
            return 1 - max_confidence
        return 1 - float(confidence[group.faces].mean()) / (max_confidence or 1)

    def read_cluster(self, cluster: int) -> Group:
        return Group(cluster, self._dataset.rank_faces(self._dataset.editor.get_members(cluster)))

    def read_subject(self, subject: Subject) -> tuple[Group, IntArray] | None:
        """Return its faces, and the rest of their identity. Return None if it is no question."""
        editor = self._dataset.editor
        kind, key = subject
        no_faces = np.zeros(0, int)
        if kind in (Kind.MERGE, Kind.SPLIT):
            if key >= editor.cluster_count or not len(editor.get_members(key)):
                return None
            group = self.read_cluster(key)
            return (group, no_faces) if kind is Kind.MERGE else self._split_group(group)

        group = Group(int(editor.clusters[key]), np.array([key]))
        if kind is Kind.RESTORE:
            is_uncertain = self._dataset.get_drop_reason(key) in (
                *UNCERTAIN_DROP_REASONS,
                *QUALITY_DROP_REASONS,
            )
            return (
                (group, no_faces)
                if is_uncertain and key not in editor.constraints.dropped_faces
                else None
            )
        if group.cluster == NO_CLUSTER or key in editor.constraints.pinned_faces:
            return None
        members = self.read_cluster(group.cluster).faces
        return (group, members[members != key]) if len(members) > 1 else None

    def _split_group(self, group: Group) -> tuple[Group, IntArray] | None:
        """Return the two parts that `separate` makes, with each one's seed as its first face."""
        faces = group.faces
        if not 2 * MIN_PART_FACE_COUNT <= len(faces) <= MAX_SPLIT_FACE_COUNT:
            return None
        embeddings = self._embeddings.read_embeddings(faces)
        residuals = embeddings - embeddings.mean(0)
        direction = residuals[np.einsum("ij,ij->i", residuals, residuals).argmax()]
        for _ in range(POWER_ITERATIONS):  # toward the first principal component
            direction = l2_normalize((residuals @ direction)[None] @ residuals)[0]
        order = np.argsort(residuals @ direction)
        seeds = faces[order[0]], faces[order[-1]]
        is_in_second = run_two_means(embeddings, faces == seeds[0], faces == seeds[1])
        parts = [
            np.concatenate([[seed], part[part != seed]])
            for seed, part in zip(seeds, (faces[~is_in_second], faces[is_in_second]), strict=True)
        ]
        smaller, larger = sorted(parts, key=len)
        smaller_faces, larger_faces = set(smaller.tolist()), set(larger.tolist())
        is_linked = any(
            not smaller_faces.isdisjoint(link) and not larger_faces.isdisjoint(link)
            for link in self._dataset.editor.constraints.must_links
        )
        if is_linked or len(smaller) < MIN_PART_FACE_COUNT:
            return None
        return Group(group.cluster, smaller), larger
