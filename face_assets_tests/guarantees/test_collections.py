"""Collections with system directories, copies, placeholders and verification sets."""

import json

import numpy as np
import polars as pl
import pytest
from PIL import Image, ImageDraw

from face_assets_tests.support.photos import load_face, save_people
from face_assets_tests.support.projects import (
    get_identities_by_source,
    run_clean,
    run_cli,
)

pytestmark = pytest.mark.usefixtures("direct_runs")

SYSTEM_DIRECTORIES = ["#recycle", ".Trash-1000/files", "$Recycle.Bin/S-1", "s1/@eaDir/1.png"]


def get_kept_sources(rows):
    return set(rows.drop_nulls("identity")["source"])


def test_trash_and_caches_are_counted_and_read_only_on_request(workspace, capsys):
    for person, directory in enumerate(SYSTEM_DIRECTORIES, 10):
        (workspace.photos / directory).mkdir(parents=True)
        load_face(person).save(workspace.photos / directory / "photo.jpg")
    rows = workspace.clean_photos()
    assert (rows.filter(dropped="skipped").height, rows["identity"].count()) == (4, 30)
    assert "4  dropped: skipped" in capsys.readouterr().out
    rows = workspace.clean_photos("--set", "include_system_directories=true")
    assert rows["identity"].count() == 34


def add_watermark(image):
    overlay = image.copy()
    ImageDraw.Draw(overlay).text((30, 130), "SAMPLE", "white", font_size=30)
    return Image.blend(image, overlay, 0.5)


def test_the_least_altered_copy_is_kept(tmp_path):
    photos = save_people(tmp_path / "photos", range(1, 7), [2, 3])
    for person in range(1, 7):
        tinted = np.asarray(load_face(person).resize((184, 224))) * [1, 0.85, 0.7]
        original, directory = Image.fromarray(tinted.astype(np.uint8)), photos / f"s{person}"
        original.save(directory / "original.jpg", quality=85)
        add_watermark(original).save(directory / "copy_watermarked.jpg", quality=95)
        original.convert("L").convert("RGB").save(directory / "copy_gray.jpg", quality=95)
        original.save(directory / "copy_recompressed.jpg", quality=30)
        original.crop((8, 20, 176, 220)).save(directory / "copy_cropped.png")
        original.resize((92, 112)).save(directory / "copy_reduced.png")
    kept = get_kept_sources(run_clean(photos, tmp_path / "project"))
    assert kept == {f"s{p}/{n}" for p in range(1, 7) for n in ("2.png", "3.png", "original.jpg")}


def test_copies_count_once_in_every_vote(tmp_path):
    photos, rng = save_people(tmp_path / "photos", [1, 2, 3], [1, 2, 3]), np.random.default_rng(0)
    for index, angle in enumerate(rng.uniform(-3, 3, 12)):
        frame = load_face(9).rotate(angle, Image.Resampling.BICUBIC)
        frame.save(photos / f"s1/frame_{index}.jpg", quality=int(rng.integers(60, 85)))
    for name in ("missing_1", "missing_2", "missing_3", "single"):
        (photos / name).mkdir()
        for index in range(3):
            load_face(10).save(photos / name / f"placeholder_{index}.png")
    load_face(4).save(photos / "single/1.png")
    rows = run_clean(photos, tmp_path / "project", "--labels", "folders")
    assert get_kept_sources(rows) == {
        "single/1.png",
        *(f"s{person}/{number}.png" for person in (1, 2, 3) for number in (1, 2, 3)),
    }


def test_a_person_with_one_photo_is_kept(tmp_path):
    photos = save_people(tmp_path / "photos", [1], range(1, 11))
    found = get_identities_by_source(run_clean(save_people(photos, [8], [1]), tmp_path / "project"))
    assert len(found["s8/1.png"] | found["s1/1.png"]) == 2


def test_names_in_the_verification_set_get_that_status(workspace, tmp_path):
    for person in (1, 2):
        (tmp_path / f"p{person}").mkdir()
        for number in (1, 2):
            load_face(person, 5 + number).save(tmp_path / f"p{person}/p{person}_{number:04}.jpg")
    (tmp_path / "pairs.txt").write_text("p1 1 2\np2 1 2\np1 1 p2 1")
    workspace.clean_photos("--labels", "folders", "--pairs", tmp_path / "pairs.txt")
    names = pl.read_parquet(workspace.project / "dataset/names.parquet")
    assert names.filter(pl.col("status") != "kept")["name", "identity", "status"].rows() == [
        (name, None, "in_verification_set") for name in ("s1", "s2")
    ]


@pytest.mark.parametrize("offset", [0.5, 1, 3])
@pytest.mark.parametrize(
    ("person_count", "face_count", "is_binary"), [(20, 1, 0), (500, 1, 0), (60, 8, 1)]
)
def test_cluster_is_invariant_to_a_common_offset(
    tmp_path, capsys, offset, person_count, face_count, is_binary
):
    rng = np.random.default_rng(0)
    people = rng.standard_normal((person_count, 256)) + offset * rng.standard_normal(256) / (
        1 + is_binary
    )
    embeddings = people.repeat(face_count, 0) + 0.6 * rng.standard_normal(
        (len(people) * face_count, 256)
    )
    np.save(tmp_path / "v.npy", np.sign(embeddings) if is_binary else embeddings)
    assert run_cli("cluster", tmp_path / "v.npy", "--out", tmp_path) == 0
    assert json.loads(capsys.readouterr().out)["identities"] == pytest.approx(person_count, 0.02)
