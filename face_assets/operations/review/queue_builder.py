"""Preparing the question queue, which reads every embedding once. Edits continue meanwhile."""

import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager

import numpy as np
from more_itertools import chunked

from face_assets.clustering.clusters import scatter_add_rows
from face_assets.errors import FaceAssetsError
from face_assets.extraction.quality import QUALITY_DROP_REASONS
from face_assets.operations.review import model_worker
from face_assets.operations.review.edited_dataset import EditedDataset
from face_assets.operations.review.question_queue import SCORING_BATCH_SIZE, QuestionQueue
from face_assets.operations.review.questions import Kind, Subject
from face_assets.operations.review.subjects import (
    SubjectReader,
    select_dropped_faces,
    select_subjects,
)
from face_assets.publishing.corrections.editor import NO_CLUSTER
from face_assets.utils.arrays import l2_normalize

READING_TIME_FRACTION = 0.8  # for the progress bar
MAX_UNFINISHED_PROGRESS = 0.99
REQUEST_PAUSE_SECONDS = 0.05  # after a request, since a page's next request follows within that
MAX_PAUSE_SECONDS = 1


class QueueBuilder:
    """Builds the queue in a thread, which holds `lock` only while it reads the edits.

    Attributes:
        queue: None until every subject with a stored embedding is ranked.
        progress: The completed fraction. It is 1 once the thread has ended.
        problem: Why there is no queue, or why it lacks the faces that failed a quality check.
    """

    def __init__(self, dataset: EditedDataset, lock: AbstractContextManager[object]) -> None:
        self.queue: QuestionQueue | None = None
        self.progress = 0.0
        self.problem: str | None = None
        self._lock = lock
        self._is_cancelled = False
        self._resume_time = 0.0
        self.thread = threading.Thread(target=self._run_steps, args=[dataset], daemon=True)
        self.thread.start()

    def pause_for_request(self) -> None:
        """The thread would compete with requests for `lock` and for the interpreter."""
        self._resume_time = time.monotonic() + REQUEST_PAUSE_SECONDS

    def cancel(self) -> None:
        self._is_cancelled = True
        self.queue = None

    def _run_steps(self, dataset: EditedDataset) -> None:
        try:
            for progress in self._build_queue(dataset):
                self.progress = min(progress, MAX_UNFINISHED_PROGRESS)
                if self._is_cancelled:
                    return
                deadline = time.monotonic() + MAX_PAUSE_SECONDS
                while (delay := min(self._resume_time, deadline) - time.monotonic()) > 0:
                    time.sleep(delay)
        except (FaceAssetsError, OSError) as error:
            self.problem = str(error)
        finally:
            self.progress = 1.0

    def _build_queue(self, dataset: EditedDataset) -> Iterator[float]:
        embeddings = dataset.open_embeddings()
        sums = np.zeros((dataset.published.cluster_count, embeddings.embedding_dim), np.float32)
        for shard_code, rows in enumerate(embeddings.shard_rows):
            clusters = dataset.published.clusters[rows]
            is_kept = clusters != NO_CLUSTER
            scatter_add_rows(sums, clusters[is_kept], embeddings.read_shard(shard_code)[is_kept])
            yield READING_TIME_FRACTION * rows.stop / len(dataset.table)

        reader = SubjectReader(dataset)
        with self._lock:
            queue = QuestionQueue(dataset, reader, sums)
        batches = list(chunked(select_subjects(dataset), SCORING_BATCH_SIZE))
        for number, subjects in enumerate(batches, 1):
            with self._lock:
                queue.add_subjects(subjects)
            yield READING_TIME_FRACTION + (1 - READING_TIME_FRACTION) * number / len(batches)
        self.queue = queue

        faces = select_dropped_faces(dataset, tuple(QUALITY_DROP_REASONS))
        if not len(faces) or not len(sums):
            return
        rows_to_embed = dataset.table.read_rows(faces.tolist(), ["shard", "face_id"])
        root = dataset.store.layout.root
        face_ids, vectors = model_worker.call_in_worker(
            model_worker.embed_faces, root, rows_to_embed
        )
        centered = embeddings.impostors.center_embeddings(l2_normalize(vectors))
        reader.extra_embeddings = dict(
            zip(map(dataset.table.find_face, face_ids), centered, strict=True)
        )
        for batch in chunked(reader.extra_embeddings, SCORING_BATCH_SIZE):
            with self._lock:
                queue.add_subjects(Subject(Kind.RESTORE, face) for face in batch)
            yield 1.0
