import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from face_assets.clustering import tracks
from face_assets.clustering.duplicates import resolve_original_rows
from face_assets.utils.arrays import l2_normalize

IMPOSTOR_STD = 0.09


def build_shot(appearances, embeddings):
    """`appearances` has each face's frame index and horizontal position, in face widths."""
    frame_indices, positions = np.array(appearances).T
    boxes = 100.0 * (positions[:, None] * [1, 0, 1, 0] + [0, 0, 1, 1])
    quality = np.random.default_rng(0).uniform(0.6, 1, len(boxes))
    return tracks.ShotFaces(frame_indices, frame_indices / 2, boxes, quality, embeddings)


def test_a_turning_head_is_one_track_with_different_views():
    angles = np.linspace(0, np.pi / 2, 12)  # the first and the last view have a cosine of 0
    shot = build_shot([(index, 0) for index in range(12)], np.c_[np.cos(angles), np.sin(angles)])
    track_rows = tracks.link_tracks(shot, IMPOSTOR_STD)
    kept_rows = np.unique(tracks.select_track_faces(shot, track_rows))
    assert not track_rows.any()
    assert len(kept_rows) > 1
    assert np.cos(np.diff(angles[kept_rows])).max() < tracks.MAX_KEPT_COSINE


def test_a_jump_a_long_gap_or_another_face_starts_a_track():
    shot = build_shot([(0, 0), (1, 5), (9, 5), (10, 5), (11, 5)], np.eye(2)[[0, 0, 0, 1, 0]])
    assert tracks.link_tracks(shot, IMPOSTOR_STD).tolist() == [0, 1, 2, 3, 2]


@given(st.sets(st.tuples(st.integers(0, 40), st.integers(0, 2)), min_size=1), st.integers(0, 9))
def test_tracks_of_identical_triplets_keep_few_faces_and_never_share_one(appearances, seed):
    appearances = sorted((frame, 9 * seat) for frame, seat in appearances)
    noise = np.random.default_rng(seed).normal(size=(len(appearances), 64))
    shot = build_shot(appearances, l2_normalize(1.5 + noise))
    track_rows = tracks.link_tracks(shot, IMPOSTOR_STD)
    original_rows = tracks.select_track_faces(shot, track_rows)
    assert len(set(zip(track_rows, shot.frame_indices, strict=True))) == len(appearances)
    assert (track_rows[original_rows] == track_rows).all()
    assert (original_rows[original_rows] == original_rows).all()
    assert np.bincount(track_rows[np.unique(original_rows)]).max() <= tracks.MAX_KEPT_FACES


def test_copies_that_contradict_the_tracks_form_no_cycle():
    links = tracks.FaceLinks(
        original_rows=np.array([0, 2, 2, 0]), track_rows=np.array([0, 1, 1, 0])
    )
    original_rows = resolve_original_rows(links.add_duplicates(np.array([1, 1, 3, 3])))
    assert original_rows.tolist() == [0, 2, 2, 0]
