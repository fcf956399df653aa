"""One user's review of a project. Its methods are thread-safe, and return JSON documents."""

import secrets
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from pydantic import validate_call

from face_assets.errors import InputError, OutdatedOutputError
from face_assets.operations.review import browsing, commands, face_details, model_worker, status
from face_assets.operations.review.browsing import Document
from face_assets.operations.review.edited_dataset import EditedDataset
from face_assets.operations.review.questions import Question, Subject
from face_assets.operations.review.queue_builder import QueueBuilder
from face_assets.publishing.corrections.editor import NO_CLUSTER
from face_assets.publishing.corrections.writer import Row
from face_assets.storage.project_store import ProjectStore

SUGGESTION_COUNT = 8
MAX_OPEN_QUESTION_COUNT = 256
EDIT_COMMANDS: dict[str, Callable[..., list[Row]]] = {
    command.__name__: validate_call(config={"arbitrary_types_allowed": True})(command)
    for command in (
        commands.drop_faces,
        commands.move_faces,
        commands.split_faces,
        commands.drop_identities,
        commands.merge_identities,
        commands.name_identity,
    )
}


class ReviewSession:
    """Each call first reloads a dataset or a corrections.csv that another process has changed."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._lock = threading.RLock()
        self._dataset: EditedDataset | None = None
        with self._open_dataset():
            pass

    def get_status(self) -> Document:
        with self._open_dataset() as dataset:
            sizes = dataset.count_faces()
            edit_ids = [each.row.review_id or id(each) for each in dataset.pending_rows]
            errors = status.estimate_remaining_errors(dataset, self._published_errors)
            return {
                "project": self.root.name,
                "dataset_version": str(dataset.manifest_state),
                "corrections_version": str(dataset.corrections_state),
                "face_count": int(sizes.sum()),
                "identity_count": int(np.count_nonzero(sizes)),
                "estimated_errors": errors.model_dump(),
                "pending_edit_count": len(set(edit_ids)),
                "undone_row_count": dataset.undone_row_count,
                "sources": dataset.table.values["source_name"],
                "drop_reasons": sorted({*dataset.table.face_drop_reasons, "corrected"}),
            }

    def get_question(self, rank: int = 0) -> Document:
        """Return the open question at `rank`, or the progress of preparing the questions."""
        with self._open_dataset() as dataset:
            queue = self._builder.queue
            document: Document = {
                "progress": self._builder.progress,
                "problem": self._builder.problem,
            }
            ranked = queue.rank_subjects() if queue else []
            document |= {"is_ready": bool(queue), "open_count": len(ranked), "question": None}
            if not queue or rank >= len(ranked):
                return document
            subject, _ = ranked[rank]
            question = queue.build_question(subject)
            question_id = secrets.token_hex(8)
            self._questions[question_id] = subject, question
            if len(self._questions) > MAX_OPEN_QUESTION_COUNT:
                del self._questions[next(iter(self._questions))]
            document["question"] = question.describe_groups(dataset) | {"id": question_id}
            return document

    def answer_question(self, question_id: str, choice: int | None) -> Document:
        """Save that the subject is the person of the candidate at index `choice`, or of none."""
        with self._open_dataset() as dataset:
            subject, question = self._questions.pop(question_id, (None, None))
            if not question or not question.is_current(dataset):
                raise OutdatedOutputError("Not saved: these faces have changed since the question.")
            if choice is not None and not 0 <= choice < len(question.candidates):
                raise InputError(
                    f"choice={choice}: there are {len(question.candidates)} candidates."
                )
            if subject and self._builder.queue:
                self._builder.queue.record_answer(subject, choice)
            return _save_edit(dataset, question.build_rows(dataset, choice))

    def skip_question(self, question_id: str) -> None:
        with self._open_dataset():
            if question_id in self._questions and self._builder.queue:
                self._builder.queue.skipped_subjects.add(self._questions.pop(question_id)[0])

    def save_edit(self, command: str, **arguments: object) -> Document:
        """Save the rows of a function of `commands`, and return the edit's review id and effect."""
        if command not in EDIT_COMMANDS:
            raise InputError(f"command={command!r}: choose one of {', '.join(EDIT_COMMANDS)}.")
        with self._open_dataset() as dataset:
            return _save_edit(dataset, EDIT_COMMANDS[command](dataset, **arguments))

    def undo_edit(self, review_id: str) -> Document:
        """An edit that a run has applied stays in the dataset until the next run."""
        with self._open_dataset() as dataset:
            is_applied = any(each.row.review_id == review_id for each in dataset.applied_rows)
            dataset.remove_edit(review_id)
            return {"is_applied": is_applied}

    def list_edits(self) -> list[Document]:
        with self._open_dataset() as dataset:
            return status.list_edits(dataset)

    def list_identities(self, **query: object) -> Document:
        with self._open_dataset() as dataset:
            return browsing.list_identities(dataset, browsing.IdentityQuery.model_validate(query))

    def list_faces(self, **query: object) -> Document:
        with self._open_dataset() as dataset:
            return browsing.list_faces(dataset, browsing.FaceQuery.model_validate(query))

    def suggest_identities(self, face_ids: Sequence[str]) -> list[Document]:
        """Return the identities that resemble these faces, or none while the queue is not ready."""
        with self._open_dataset() as dataset:
            faces = np.array([dataset.table.find_face(face_id) for face_id in face_ids], int)
            queue = self._builder.queue
            clusters = (
                queue.find_similar_clusters(faces, SUGGESTION_COUNT).tolist() if queue else []
            )
            return [browsing.describe_identity(dataset, cluster) for cluster in clusters]

    def search_photo(self, photo: bytes) -> list[Document]:
        """Return the identities that resemble the faces of an image file, the closest first."""
        matches = model_worker.call_in_worker(
            model_worker.search_faces, self.root, photo, SUGGESTION_COUNT
        )
        identities: dict[int, Document] = {}
        with self._open_dataset() as dataset:
            for face_id, similarity in matches.sort("similarity", descending=True)[
                "face_id", "similarity"
            ].rows():
                cluster = int(dataset.editor.clusters[dataset.table.find_face(face_id)])
                if cluster != NO_CLUSTER and cluster not in identities:
                    identity = browsing.describe_identity(dataset, cluster)
                    identities[cluster] = identity | {"similarity": similarity}
        return list(identities.values())

    def read_face(self, face_id: str) -> Document:
        with self._open_dataset() as dataset:
            return face_details.read_face_details(dataset, dataset.table.find_face(face_id))

    def read_crop(self, face_id: str) -> bytes:
        return face_details.read_crop(*self._find_face(face_id))

    def read_original(self, face_id: str) -> bytes:
        return face_details.read_original(*self._find_face(face_id))

    def explain_face(self, face_id: str) -> list[Document]:
        return face_details.explain_face(*self._find_face(face_id))

    def wait_for_questions(self) -> None:
        """Return once every question is ranked, including those about unusable faces."""
        self._builder.thread.join()

    def _find_face(self, face_id: str) -> tuple[EditedDataset, int]:
        """The caller reads only what no edit changes, so it needs no lock."""
        self._builder.pause_for_request()
        dataset = self._dataset
        if not dataset or not dataset.is_published():
            with self._open_dataset() as dataset:
                pass
        return dataset, dataset.table.find_face(face_id)

    @contextmanager
    def _open_dataset(self) -> Iterator[EditedDataset]:
        if self._dataset:
            self._builder.pause_for_request()
        with self._lock:
            if self._dataset and not self._dataset.is_published():
                self._builder.cancel()
                self._dataset = None  # so that two datasets are never in memory
            if not self._dataset:
                dataset = EditedDataset(ProjectStore(self.root))
                self._published_errors = status.estimate_published_errors(dataset)
                self._questions: dict[str, tuple[Subject, Question]] = {}
                self._builder: QueueBuilder = QueueBuilder(dataset, self._lock)
                self._dataset = dataset
            self._dataset.reload_changed_corrections()
            yield self._dataset
            self._builder.pause_for_request()


def _save_edit(dataset: EditedDataset, rows: list[Row]) -> Document:
    propagated_count = len(dataset.editor.propagated_faces)
    review_id = dataset.append_edit(rows)
    face = browsing.describe_face(dataset, dataset.table.find_face(rows[0].face))
    similar_count = max(len(dataset.editor.propagated_faces) - propagated_count, 0)
    return {"review_id": review_id, "identity": face["identity"], "similar_count": similar_count}
