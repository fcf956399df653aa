"""Stitching, detection and alignment, on difficult photos and invalid files."""

import numpy as np
import pytest
from PIL import Image, ImageFilter

from face_assets.errors import InputError
from face_assets.execution.scheduler import open_scheduler
from face_assets.operations.ingestion import scan_project
from face_assets.pipeline import build_pipeline
from face_assets.stages import alignment
from face_assets_tests.support.direct_runs import run_direct_clean
from face_assets_tests.support.photos import load_face, save_people
from face_assets_tests.support.projects import get_identities_by_source, read_manifest, run_clean

ROTATION_DEGREES = (90, 180, 270)


def save_difficult_photos(directory):
    group = Image.new("RGB", (4000, 3000), "darkgreen")
    group.paste(load_face(1, 5).resize((69, 84)), (3100, 200))
    group.paste(load_face(2, 5).resize((1380, 1680)), (300, 1000))
    group.save(directory / "group.jpg")
    panorama = Image.new("RGB", (9000, 900), "grey")
    for number, left in enumerate(range(0, 8900, 890), 1):
        panorama.paste(load_face(3, number), (left, 400))
    panorama.save(directory / "panorama.jpg")
    load_face(4).resize((1840, 2240)).save(directory / "close up.JPG")
    for angle in ROTATION_DEGREES:
        load_face(5).rotate(angle, expand=True).save(directory / f"rotated {angle}.png")
    load_face(6).filter(ImageFilter.GaussianBlur(4)).save(directory / "blurred.png")


def test_difficult_photos_and_invalid_files_get_their_rows(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    photos = save_people(tmp_path / "photos [1]", range(1, 7))
    project = photos / "project [inside]"
    save_difficult_photos(photos)
    Image.new("RGB", (300, 200), "teal").save(photos / "wall.png")
    (photos / "empty.jpg").touch()
    (photos / "notes.txt").write_text("hello")
    (photos / "truncated.png").write_bytes((photos / "s1/1.png").read_bytes()[:3000])

    manifest = run_clean(photos, project)
    identities = get_identities_by_source(manifest)
    assert identities["group.jpg"] == identities["s1/1.png"] | identities["s2/1.png"]
    assert identities["close up.JPG"] == identities["s4/1.png"] != set()
    assert identities["panorama.jpg"] == identities["s3/1.png"]
    assert manifest.filter(source="panorama.jpg").height == 10
    for angle in ROTATION_DEGREES:
        assert identities[f"rotated {angle}.png"] == identities["s5/1.png"]
    small_box = manifest.filter(source="group.jpg").sort("x1")["x1", "y1", "x2", "y2"].row(1)
    assert np.allclose(small_box, (3100, 200, 3169, 284), atol=20)
    assert not identities["blurred.png"]

    drop_reasons = dict(manifest["source", "dropped"].rows())
    assert drop_reasons["wall.png"] == "no_face"
    assert drop_reasons["notes.txt"] == "not_a_photo"
    assert drop_reasons["empty.jpg"] == drop_reasons["truncated.png"] == "unreadable"
    assert run_clean(photos, project).equals(manifest)
    assert not list(tmp_path.rglob(".telemetry"))


def test_small_face_beside_a_large_one_is_detected(tmp_path):
    photos = tmp_path / "photos"
    photos.mkdir()
    for person in range(1, 9):
        photo = Image.new("RGB", (4000, 1000), "darkgreen")
        photo.paste(load_face(person).resize((460, 560)), (300, 200))
        if person == 8:
            photo.paste(load_face(12).resize((69, 84)), (3100, 200))
        photo.save(photos / f"{person}.jpg")
    assert run_direct_clean(photos, tmp_path / "project").filter(source="8.jpg").height == 2


def test_photo_that_is_removed_during_a_run_gets_a_row_and_is_retried(tmp_path, monkeypatch):
    photos = save_people(tmp_path / "photos", [1])
    project = tmp_path / "project"
    photo_reader_type = alignment.PhotoReader

    def remove_photo_and_create_reader(*arguments):
        (photos / "s1/2.png").rename(tmp_path / "removed.png")
        return photo_reader_type(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(alignment, "PhotoReader", remove_photo_and_create_reader)
        manifest = run_direct_clean(photos, project)
    assert manifest.filter(source="s1/2.png")["dropped"].item() == "unreadable"
    (tmp_path / "removed.png").rename(photos / "s1/2.png")
    assert get_identities_by_source(run_direct_clean(photos, project))["s1/2.png"]


def test_disk_that_is_unmounted_after_the_scan_stops_the_run(tmp_path):
    photos = save_people(tmp_path / "photos", [1])
    project = tmp_path / "project"
    manifest = run_direct_clean(photos, project)
    pipeline = build_pipeline(2)
    with (
        scan_project(project, {"precision": "f32"}, validate_schedule=pytest.fail) as store,
        open_scheduler(store, pipeline.assets) as scheduler,
    ):
        photos.rename(tmp_path / "unmounted")
        photos.mkdir()
        with pytest.raises(InputError, match="is their disk mounted"):
            scheduler.run_with_upstream(pipeline.dataset, store.file_index.shards)
    assert read_manifest(project).equals(manifest)
