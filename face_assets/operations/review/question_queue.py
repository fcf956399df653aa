"""Ranking the questions by the expected number of faces that an answer corrects."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from more_itertools import chunked
from scipy.special import softmax

from face_assets.operations.review.browsing import select_highest
from face_assets.operations.review.edited_dataset import EditedDataset
from face_assets.operations.review.match_model import fit_match_model
from face_assets.operations.review.questions import Group, Kind, Question, Subject
from face_assets.operations.review.subjects import SubjectReader
from face_assets.publishing.corrections.editor import NO_CLUSTER
from face_assets.utils.arrays import FloatArray, IntArray, l2_normalize

NEIGHBOR_COUNT = 10
MAX_CANDIDATE_COUNT = 9  # the digit keys
MIN_CANDIDATE_FRACTION = 0.02  # of the best other candidate's probability, to be shown beside it
MIN_EXPECTED_CORRECTIONS = 0.005  # faces
UNMATCHED_FACE_WEIGHT = 0.3  # such a face leaves the wrong identity, but joins no right one
PUBLISHED_WEIGHT = 0.5  # of the manifest's confidence, in a geometric mean with the match model
MIN_PUBLISHED_DOUBT = 0.01  # what the run was sure of can still be wrong
REPEATED_QUESTION_WEIGHT = 0.2  # for faces whose best candidates the user has rejected
SCORING_BATCH_SIZE = 64
CALIBRATION_PRIOR_COUNT = 3  # corrections: the weight of the model against the user's answers


class _Evaluation(NamedTuple):
    expected_corrections: float
    subject: Group
    own_faces: IntArray  # the rest of the subject's identity, if that is a candidate
    other_clusters: list[int]


class QuestionQueue:
    """Follows the edits of `dataset`, and evaluates again only the subjects that they affect.

    Args:
        sums: The sum of each published cluster's embeddings. The queue takes it over.
    """

    def __init__(self, dataset: EditedDataset, reader: SubjectReader, sums: FloatArray) -> None:
        self._dataset = dataset
        self._reader = reader
        norms = np.sqrt(np.einsum("ij,ij->i", sums, sums))
        impostor_std = dataset.open_embeddings().impostors.cosine_std
        self._model = fit_match_model(norms, dataset.published.sizes, impostor_std)
        sums /= np.where(norms, norms, 1)[:, None]
        self._centroids = sums
        self._new_centroids = sums[:0]  # of the clusters that edits have created
        self._clusters = dataset.published.clusters.copy()
        self._constraints = dataset.editor.constraints.copy()
        self._evaluations: dict[Subject, _Evaluation] = {}
        self._subjects_by_cluster: dict[int, set[Subject]] = defaultdict(set)
        self._expected_counts: dict[Kind, float] = dict.fromkeys(Kind, CALIBRATION_PRIOR_COUNT)
        self._observed_counts = dict(self._expected_counts)
        self._rejected_faces: set[int] = set()
        self.skipped_subjects: set[Subject] = set()

    def add_subjects(self, subjects: Iterable[Subject]) -> None:
        self._evaluate_subjects({*subjects, *self._follow_edits()})

    def rank_subjects(self) -> list[tuple[Subject, float]]:
        """Return the open subjects with their expected corrections, the highest first."""
        self.add_subjects(())
        factors = {kind: self._observed_counts[kind] / self._expected_counts[kind] for kind in Kind}
        ranked = [
            (subject, evaluation.expected_corrections * factors[subject.kind])
            for subject, evaluation in self._evaluations.items()
            if subject not in self.skipped_subjects
        ]
        return sorted(ranked, key=lambda item: (-item[1], item[0]))

    def build_question(self, subject: Subject) -> Question:
        _, group, own_faces, other_clusters = self._evaluations[subject]
        candidates = [Group(group.cluster, own_faces)] if len(own_faces) else []
        candidates += [self._reader.read_cluster(cluster) for cluster in other_clusters]
        return Question(subject.kind, group, candidates)

    def record_answer(self, subject: Subject, choice: int | None) -> None:
        """Rank a kind of question higher if its answers find more errors than were expected."""
        if not (evaluation := self._evaluations.get(subject)):
            return
        self._expected_counts[subject.kind] += evaluation.expected_corrections / len(
            evaluation.subject.faces
        )
        if not len(evaluation.own_faces):
            self._observed_counts[subject.kind] += choice is not None
        elif choice != 0:
            self._observed_counts[subject.kind] += UNMATCHED_FACE_WEIGHT if choice is None else 1

    def find_similar_clusters(self, faces: IntArray, count: int) -> IntArray:
        self.add_subjects(())
        query = self._compute_centroid(faces)
        [cosines] = self._compute_cosines(query[None], self._dataset.count_faces())
        nearest = select_highest(cosines, count)
        return nearest[cosines[nearest] > 0]

    def _compute_cosines(self, queries: FloatArray, sizes: IntArray) -> FloatArray:
        cosines = np.hstack([queries @ self._centroids.T, queries @ self._new_centroids.T])
        cosines[:, sizes == 0] = -1
        return cosines

    def _follow_edits(self) -> set[Subject]:
        """Update the centroids, and return the subjects whose evaluation is outdated."""
        editor = self._dataset.editor
        moved_faces = np.flatnonzero(self._clusters != editor.clusters)
        faces = {*moved_faces.tolist(), *editor.constraints.find_differences(self._constraints)}
        clusters = {*self._clusters[moved_faces].tolist(), *editor.clusters[list(faces)].tolist()}
        clusters.discard(NO_CLUSTER)
        self._clusters[moved_faces] = editor.clusters[moved_faces]
        self._constraints = editor.constraints.copy()

        published_count = len(self._centroids)
        new_count = editor.cluster_count - published_count
        padding = max(new_count - len(self._new_centroids), 0)
        self._new_centroids = np.pad(self._new_centroids[:new_count], [(0, padding), (0, 0)])
        subjects = {Subject(kind, face) for face in faces for kind in (Kind.BELONG, Kind.RESTORE)}
        for cluster in clusters:
            subjects |= self._subjects_by_cluster.pop(cluster, set())
            if cluster < editor.cluster_count:
                centroid = self._compute_centroid(editor.get_members(cluster))
                if cluster < published_count:
                    self._centroids[cluster] = centroid
                else:
                    self._new_centroids[cluster - published_count] = centroid
                subjects |= {Subject(Kind.MERGE, cluster), Subject(Kind.SPLIT, cluster)}
        return subjects

    def _evaluate_subjects(self, subjects: set[Subject]) -> None:
        sizes = self._dataset.count_faces()
        partners = self._find_cannot_link_partners()
        self._rejected_faces = {face for face, _ in self._constraints.cannot_links}
        parts = {}
        for subject in subjects:
            self._evaluations.pop(subject, None)
            if subject_parts := self._reader.read_subject(subject):
                parts[subject] = subject_parts
        for batch in chunked(parts.items(), SCORING_BATCH_SIZE):
            queries = np.stack([self._compute_centroid(group.faces) for _, (group, _) in batch])
            cosines = self._compute_cosines(queries, sizes)
            for (subject, (group, own_faces)), query, row in zip(
                batch, queries, cosines, strict=True
            ):
                excluded = [
                    each for face in group.faces.tolist() for each in partners.get(face, ())
                ]
                row[[each for each in (group.cluster, *excluded) if each != NO_CLUSTER]] = -1
                self._evaluate_subject(subject, group, own_faces, query, row, sizes)

    def _evaluate_subject(
        self,
        subject: Subject,
        group: Group,
        own_faces: IntArray,
        query: FloatArray,
        cosines: FloatArray,
        sizes: IntArray,
    ) -> None:
        neighbors = select_highest(cosines, NEIGHBOR_COUNT)
        neighbors = neighbors[cosines[neighbors] > 0]
        for cluster in (group.cluster, *neighbors[:1].tolist()):
            self._subjects_by_cluster[cluster].add(subject)
        size = len(group.faces)
        log_odds = self._model.compute_log_odds(cosines[neighbors], size, sizes[neighbors])
        own_log_odds = -np.inf
        if len(own_faces):
            own_cosine = np.array([query @ self._compute_centroid(own_faces)])
            [own_log_odds] = self._model.compute_log_odds(
                own_cosine, size, np.array([len(own_faces)])
            )
        *probabilities, _, unmatched_probability = softmax([*log_odds, own_log_odds, 0])

        ranked = sorted(zip(probabilities, neighbors.tolist(), strict=True), reverse=True)
        shown = [
            (probability, cluster)
            for probability, cluster in ranked[: MAX_CANDIDATE_COUNT - bool(len(own_faces))]
            if probability >= MIN_CANDIDATE_FRACTION * ranked[0][0]
        ]
        if len(own_faces):
            expected = size * (
                sum(p for p, _ in shown) + UNMATCHED_FACE_WEIGHT * unmatched_probability
            )
        else:  # of two identities that are one person, the smaller one is the error
            expected = sum(p * min(size, sizes[cluster]) for p, cluster in shown)
        if (doubt := self._reader.get_published_doubt(subject, group)) is not None:
            published_expected = size * max(doubt, MIN_PUBLISHED_DOUBT)
            expected = expected ** (1 - PUBLISHED_WEIGHT) * published_expected**PUBLISHED_WEIGHT
        if group.faces[0] in self._rejected_faces and not len(own_faces):
            expected *= REPEATED_QUESTION_WEIGHT
        if expected >= MIN_EXPECTED_CORRECTIONS:
            other_clusters = [cluster for _, cluster in shown]
            for cluster in other_clusters:
                self._subjects_by_cluster[cluster].add(subject)
            self._evaluations[subject] = _Evaluation(
                float(expected), group, own_faces, other_clusters
            )

    def _find_cannot_link_partners(self) -> dict[int, list[int]]:
        """Return the clusters that each constrained face must not join."""
        partners = defaultdict(list)
        for first, second in self._constraints.cannot_links:
            partners[first].append(int(self._clusters[second]))
            partners[second].append(int(self._clusters[first]))
        return partners

    def _compute_centroid(self, faces: IntArray) -> FloatArray:
        return l2_normalize(self._reader.sample_embeddings(faces).sum(0, keepdims=True))[0]
