import shutil

import polars as pl
import pytest
from PIL import Image
from polars import col

import face_assets
from face_assets_tests.extraction.decoding.test_photos import encode_dng
from face_assets_tests.support.direct_runs import run_direct_clean
from face_assets_tests.support.photos import load_face, save_people
from face_assets_tests.support.projects import (
    copy_project,
    list_rebuilt_outputs,
    read_build_times,
    read_manifest,
)
from face_assets_tests.support.videos import FRAME_SIZE, film_people, write_video

OPTIONS = ("--set", "rounds=1", "--set", "shard_size=20")  # a track crosses shards


@pytest.fixture(scope="module")
def video_project(tmp_path_factory):
    """Person 1 alone for 6 s; then 2 takes the same position, next to 3. 4 has a live photo."""
    root = tmp_path_factory.mktemp("video")
    photos = save_people(root / "photos", [1, 2, 3], [9, 10])
    second_shot = film_people([2, 3], range(1, 5), background="white")
    write_video(photos / "talk.mp4", film_people([1], range(1, 7)) + second_shot)
    live_frames = film_people([4], [1, 2, 1])
    write_video(photos / "IMG_1.MOV", live_frames)
    live_frames[5].save(photos / "IMG_1.JPG")
    for name, raw_person in (("pair", 5), ("namesake", 6)):
        load_face(5, 1 + raw_person % 5).resize((184, 224)).save(photos / f"{name}.jpg")
        (photos / f"{name}.dng").write_bytes(encode_dng(load_face(raw_person).resize((276, 336))))
    load_face(8, 1).resize((184, 224)).save(photos / "same_person.jpg")
    (photos / "same_person.dng").write_bytes(encode_dng(load_face(8, 5).resize((276, 336))))
    run_direct_clean(photos, root / "project", *OPTIONS)
    return root / "project"


def select_files(manifest, prefix):
    return manifest.filter(col("source").str.starts_with(prefix))


def test_each_track_gives_a_few_faces_to_its_person(video_project):
    manifest = read_manifest(video_project)
    frames = select_files(manifest, "talk.mp4#t=")
    assert frames["timestamp"].unique().sort().to_list() == [index / 2 for index in range(20)]
    person = pl.when(col("timestamp") < 6).then(1).when(col("x1") < 130).then(2).otherwise(3)
    kept_faces = frames.drop_nulls("identity").with_columns(person=person)
    for number, max_count in ((1, 4), (2, 3), (3, 3)):
        [identity] = set(select_files(manifest, f"s{number}/")["identity"])
        identities = kept_faces.filter(person=number)["identity"]
        assert set(identities) == {identity}
        assert len(identities) <= max_count
    assert len(kept_faces.filter(person=1)) > 1
    assert kept_faces["source"].is_duplicated().any()  # the evidence that 2 and 3 differ


def test_a_photo_stands_for_its_raw_file_and_its_clip(video_project):
    manifest = read_manifest(video_project)
    for companion, photo in (("IMG_1.MOV", "IMG_1.JPG"), ("pair.dng", "pair.jpg")):
        [face_id] = select_files(manifest, photo).drop_nulls("identity")["face_id"]
        assert set(select_files(manifest, companion)["duplicate_of"]) == {face_id}
    assert select_files(manifest, "namesake.")["identity"].drop_nulls().n_unique() == 2
    assert select_files(manifest, "same_person.")["identity"].count() == 2


def test_frames_can_be_explained_exported_corrected_and_forgotten(video_project, tmp_path):
    root = copy_project(video_project, tmp_path)
    photos = video_project.parent / "photos"
    project = face_assets.open_project(root)
    run_direct_clean(photos, root)
    build_times = read_build_times(root)
    run_direct_clean(photos, root)
    assert not list_rebuilt_outputs(root, build_times)

    face = select_files(read_manifest(root), "talk.mp4").sort("timestamp").drop_nulls("identity")[0]
    source, identity, face_id = face["source", "identity", "face_id"].row(0)
    assert f"kept as {identity}" in project.explain_photo(source)["message"][-1]
    project.export_dataset(tmp_path / "export", originals=True)
    assert Image.open(tmp_path / "export" / identity / f"{face_id}.jpg").size == FRAME_SIZE

    (root / "corrections.csv").write_text(f"drop,{source}")
    run_direct_clean(photos, root)
    assert read_manifest(root).filter(source=source)["dropped"].item() == "corrected"

    project.forget_identity(identity)
    moved_photos = shutil.copytree(photos, tmp_path / "moved")
    (moved_photos / "talk.mp4").rename(moved_photos / "renamed.mp4")
    run_direct_clean(moved_photos, root, "--allow-removal")
    frames = select_files(read_manifest(root), "renamed.mp4")
    assert set(frames.filter(col("timestamp") < 6)["dropped"]) - {"no_face"} == {"forgotten"}
    assert frames["identity"].drop_nulls().n_unique() == 2
