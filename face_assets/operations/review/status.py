"""What the app's header and its list of edits show."""

from collections.abc import Iterable
from itertools import groupby

import numpy as np
import polars as pl
from more_itertools import chunked

from face_assets.operations.review.browsing import Document
from face_assets.operations.review.edited_dataset import EditedDataset
from face_assets.publishing.corrections.editor import NO_CLUSTER
from face_assets.publishing.error_estimate import ErrorEstimate, estimate_errors

ESTIMATE_BATCH_SIZE = 2000  # identities
MAX_LISTED_EDIT_COUNT = 200
MAX_LISTED_FACE_COUNT = 8  # of an edit


def estimate_published_errors(dataset: EditedDataset) -> ErrorEstimate:
    """A dataset of an earlier version has no stored estimate."""
    if dataset.record.estimated_errors:
        return dataset.record.estimated_errors
    all_clusters = range(dataset.published.cluster_count)
    parts = [
        estimate_errors(_read_confidence(dataset, each))
        for each in chunked(all_clusters, ESTIMATE_BATCH_SIZE)
    ]
    return ErrorEstimate(
        wrong_faces=sum(part.wrong_faces for part in parts),
        split_people=sum(part.split_people for part in parts),
    )


def estimate_remaining_errors(dataset: EditedDataset, published: ErrorEstimate) -> ErrorEstimate:
    """A face that the user has decided is no error, and an identity with a link is no split."""
    editor, clusters = dataset.editor, dataset.published.clusters
    constraints = editor.constraints
    decided_faces = list(constraints.pinned_faces | editor.propagated_faces)
    decided_clusters = set(clusters[decided_faces].tolist()) - {NO_CLUSTER}
    if not decided_clusters:
        return published
    faces = _read_confidence(dataset, decided_clusters)
    is_decided = pl.col("face").is_in(decided_faces)
    max_confidence = pl.col("confidence").max().over("identity")
    corrected = faces.with_columns(
        confidence=pl.when(is_decided).then(max_confidence).otherwise("confidence")
    )
    before, after = estimate_errors(faces), estimate_errors(corrected)
    return ErrorEstimate(
        wrong_faces=max(published.wrong_faces - before.wrong_faces + after.wrong_faces, 0),
        split_people=max(published.split_people - before.split_people, 0),
    )


def list_edits(dataset: EditedDataset) -> list[Document]:
    """Return the latest edits, newest first. A typed row is an edit without a review id."""
    rows = [(row, False) for row in dataset.applied_rows] + [
        (row, True) for row in dataset.pending_rows
    ]
    edits = []
    for _, group in groupby(reversed(rows), lambda item: item[0].row.review_id or id(item[0])):
        edit_rows, pending_flags = zip(*reversed(list(group)), strict=True)
        row_count = len(edit_rows)
        if edit_rows[-1].row.action == "merge":  # a `separate` before it only cut out its subject
            edit_rows = tuple(each for each in edit_rows if each.row.action == "merge")
        first = edit_rows[0]
        faces = dict.fromkeys(face for row in edit_rows for face in row.faces[:1])
        targets = dict.fromkeys(f for row in edit_rows for f in row.targets[:1] if f not in faces)
        edits.append(
            {
                "review_id": first.row.review_id,
                "action": first.row.action,
                "name": first.row.target if first.row.action == "name" else None,
                "row_count": row_count,
                "face_ids": [
                    dataset.table.get_face_id(f) for f in list(faces)[:MAX_LISTED_FACE_COUNT]
                ],
                "target_ids": [
                    dataset.table.get_face_id(f) for f in list(targets)[:MAX_LISTED_FACE_COUNT]
                ],
                "is_pending": any(pending_flags),
            }
        )
        if len(edits) == MAX_LISTED_EDIT_COUNT:
            break
    return edits


def _read_confidence(dataset: EditedDataset, clusters: Iterable[int]) -> pl.DataFrame:
    faces = np.concatenate([dataset.published.get_members(cluster) for cluster in clusters])
    identities, confidence = dataset.published.clusters[faces], dataset.table.confidence[faces]
    return pl.DataFrame({"face": faces, "identity": identities, "confidence": confidence})
