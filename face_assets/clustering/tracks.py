"""Face tracks: one person's faces in one shot of a video, of which a few are worth keeping."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from face_assets.utils.arrays import BoolArray, FloatArray, IntArray

# A face continues a track if it is near the track's last face, and resembles it.
MAX_FRAME_GAP = 4  # sampled frames, which bridges an occlusion of 1.5 s
MAX_SHIFT_PER_FRAME = 1.5  # in face widths
MAX_SIZE_RATIO = 2
LINK_STD_COUNT = 4  # impostor standard deviations. It guards against a cut that was not detected

MAX_KEPT_FACES = 5  # of a track
SECONDS_PER_KEPT_FACE = 2
MIN_RELATIVE_QUALITY = 0.5  # of the track's best face
MAX_KEPT_COSINE = 0.85  # a face closer to a kept one shows nothing new

# To a photo's face. Two photos of one person in one session often reach 0.85.
MIN_RAW_COSINE = 0.9  # of the face in its RAW file, which has the same exposure
MIN_CLIP_COSINE = MAX_KEPT_COSINE  # of the closest face in its live-photo clip


class FaceLinks(NamedTuple):
    """What tracks and companion files say of a collection. Arrays of shape (face_count,)."""

    original_rows: IntArray  # of the kept face that each face duplicates, or its own
    track_rows: IntArray  # equal within a track, and -1 for a face that is in none

    def add_duplicates(self, known_original_rows: IntArray) -> IntArray:
        """Return both kinds of duplicates. To avoid a cycle, none refers to a dropped face."""
        rows = np.arange(len(self.original_rows))
        is_kept = self.original_rows == rows
        is_known = is_kept & is_kept[known_original_rows]
        return np.where(is_known, known_original_rows, self.original_rows)

    def add_clusters(self, leader_rows: IntArray) -> IntArray:
        """Return initial cluster numbers, with a cluster of its own for each track."""
        return np.where(self.track_rows < 0, leader_rows, len(leader_rows) + self.track_rows)


class ShotFaces(NamedTuple):
    """The faces of one shot, sorted by frame. Each array has one row a face."""

    frame_indices: IntArray  # among the video's sampled frames
    seconds: FloatArray
    boxes: FloatArray  # (face_count, 4): x1, y1, x2, y2
    quality: FloatArray
    embeddings: FloatArray  # centered and L2-normalized


def link_tracks(faces: ShotFaces, impostor_std: float) -> IntArray:
    """Return the row of the first face of each face's track. A track has one face a frame."""
    from scipy.optimize import linear_sum_assignment  # slow to import

    centers = (faces.boxes[:, :2] + faces.boxes[:, 2:]) / 2
    sides = np.sqrt((faces.boxes[:, 2:] - faces.boxes[:, :2]).prod(1)).clip(1)
    track_rows = np.arange(len(sides))
    end_rows = np.zeros(0, int)  # the last face of each open track
    for rows in _group_rows(faces.frame_indices):
        gaps = faces.frame_indices[rows[0]] - faces.frame_indices[end_rows]
        end_rows = end_rows[gaps <= MAX_FRAME_GAP]
        max_shifts = MAX_SHIFT_PER_FRAME * gaps[gaps <= MAX_FRAME_GAP] * sides[end_rows]
        shifts = np.linalg.norm(centers[rows, None] - centers[end_rows], axis=2)
        has_similar_size = abs(np.log(sides[rows, None] / sides[end_rows])) <= np.log(
            MAX_SIZE_RATIO
        )
        cosines = faces.embeddings[rows] @ faces.embeddings[end_rows].T
        is_similar = cosines >= LINK_STD_COUNT * impostor_std
        is_allowed = (shifts <= max_shifts) & has_similar_size & is_similar
        new_indices, end_indices = linear_sum_assignment(cosines * is_allowed, maximize=True)
        is_linked = is_allowed[new_indices, end_indices]
        track_rows[rows[new_indices[is_linked]]] = track_rows[end_rows[end_indices[is_linked]]]
        end_rows = np.concatenate([np.delete(end_rows, end_indices[is_linked]), rows])
    return track_rows


def select_track_faces(faces: ShotFaces, track_rows: IntArray) -> IntArray:
    """Return for each face the row of the most similar kept face of its track, or its own row."""
    is_shared = _select_shared_frames(faces, track_rows)
    original_rows = np.empty(len(track_rows), int)
    for rows in _group_rows(track_rows):
        quality = faces.quality[rows]
        embeddings = faces.embeddings[rows]
        duration = np.ptp(faces.seconds[rows])
        max_count = min(1 + int(duration // SECONDS_PER_KEPT_FACE), MAX_KEPT_FACES)
        is_sharp = quality >= MIN_RELATIVE_QUALITY * quality.max()
        kept = np.flatnonzero(is_shared[rows]).tolist() or [int(quality.argmax())]
        while len(kept) < max_count:
            cosines = (embeddings @ embeddings[kept].T).max(1)
            gains = is_sharp * (cosines < MAX_KEPT_COSINE) * (1 - cosines) * quality
            if gains.max() <= 0:
                break
            kept.append(int(gains.argmax()))
        original_rows[rows] = rows[kept][(embeddings @ embeddings[kept].T).argmax(1)]
        original_rows[rows[kept]] = rows[kept]
    return original_rows


def match_still_faces(
    embeddings: FloatArray, track_rows: IntArray, still_embeddings: FloatArray, min_cosine: float
) -> IntArray:
    """Return for each face the index of the still photo's face that its track shows, or -1."""
    cosines = embeddings @ still_embeddings.T
    track_cosines = np.full_like(cosines, -1)
    np.maximum.at(track_cosines, track_rows, cosines)
    is_matched = track_cosines.max(1) >= min_cosine
    return np.where(is_matched, track_cosines.argmax(1), -1)[track_rows]


def _select_shared_frames(faces: ShotFaces, track_rows: IntArray) -> BoolArray:
    """Return a mask of faces to keep, so that tracks which overlap in time keep a common frame.

    Clustering takes two faces of one photo as evidence of two people.
    """
    is_kept = np.zeros(len(track_rows), bool)
    kept_counts = np.zeros(len(track_rows), int)
    covered_pairs: set[tuple[int, ...]] = set()
    group_frames = [rows for rows in _group_rows(faces.frame_indices) if len(rows) > 1]
    for frame_rows in sorted(group_frames, key=lambda rows: -faces.quality[rows].sum()):
        rows = frame_rows[kept_counts[track_rows[frame_rows]] < MAX_KEPT_FACES]
        new_pairs = set(combinations(sorted(track_rows[rows].tolist()), 2)) - covered_pairs
        covered_pairs |= new_pairs
        rows = rows[np.isin(track_rows[rows], list(new_pairs))]
        is_kept[rows] = True
        kept_counts[track_rows[rows]] += 1
    return is_kept


def _group_rows(keys: IntArray) -> list[IntArray]:
    """Return the rows of each distinct key, in ascending order."""
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)
