"""Labeled directories and existing training sets, on real faces."""

import shutil

import polars as pl
import pytest
from PIL import Image

from face_assets.clustering.impostors import MAX_UNALTERED_COPY_DISTANCE
from face_assets_tests.support.direct_runs import bypass_dagster, run_direct_clean
from face_assets_tests.support.material import fetch_opencv_models, fetch_orl_photos
from face_assets_tests.support.photos import load_face
from face_assets_tests.support.projects import (
    copy_project,
    read_manifest,
    read_stage_report,
    run_cli,
)
from face_assets_tests.support.recordio import write_recordio

AMC_OUTPUT = "round_1/amc_labels/all"


def save_labeled_photos(directory, photos_by_label):
    """Write <label>/<person>_<number>.png for each (person, number) of each label."""
    for label, photos in photos_by_label.items():
        (directory / label).mkdir(parents=True, exist_ok=True)
        for person, number in photos:
            load_face(person, number).save(directory / label / f"{person}_{number}.png")
    return directory


def select_photos(person, *numbers):
    return [(person, number) for number in numbers]


def copy_files(paths, output_directory):
    output_directory.mkdir(parents=True)
    for path in paths:
        shutil.copy(path, output_directory)


@pytest.fixture(scope="module")
def crops_by_person(orl_project, tmp_path_factory):
    """The paths of ORL's aligned crops, too far apart to be duplicates in a small collection."""
    project = copy_project(orl_project, tmp_path_factory.mktemp("crops"))
    option = f"--set=search.micro_threshold={MAX_UNALTERED_COPY_DISTANCE}"
    manifest = run_direct_clean(fetch_orl_photos(), project, option, "--rounds=1")
    identities = manifest.drop_nulls("crop").group_by("identity", maintain_order=True).agg("crop")
    return [
        [project / "dataset" / crop for crop in crops]
        for crops in identities["crop"]
        if len(crops) >= 7
    ]


def test_each_kind_of_label_gets_its_status(tmp_path, capsys):
    photos_by_label = {
        "Zoë <b>": [*select_photos(1, 1, 2, 3, 4, 5), *select_photos(2, 1, 2, 3), (10, 1), (3, 9)],
        "three": select_photos(3, 1, 2, 3, 4, 5),
        "three again": select_photos(3, 6, 7, 8),
        "tie": [*select_photos(4, 1, 2, 3), *select_photos(5, 1, 2, 3)],
        "unrelated": [(person, 1) for person in range(11, 17)],
        "single": [(6, 1)],
        "a copy first": [*select_photos(7, 1, 2, 3), (1, 1)],
        "no photos": [],
        ".": [(8, 1), (7, 9)],
    }
    photos = save_labeled_photos(tmp_path / "photos", photos_by_label)
    (photos / "no photos/readme.txt").write_text("nothing")
    manifest = run_direct_clean(photos, tmp_path / "project", "--labels=folders")

    names = pl.read_parquet(tmp_path / "project/dataset/names.parquet")
    assert set(names.filter(pl.col("status") != "kept")["name", "identity", "status"].rows()) == {
        ("three again", "three", "merged"),
        ("tie", None, "no_dominant_person"),
        ("unrelated", None, "no_dominant_person"),
        ("no photos", None, "no_usable_face"),
    }
    assert "'three again' into 'three'" in capsys.readouterr().out
    person = pl.col("source").str.extract(r"(\d+)_\d+\.png").cast(int)
    assert set(manifest.drop_nulls("identity").select("identity", person).rows()) == {
        ("Zoë <b>", 1),
        ("three", 3),
        ("single", 6),
        ("a copy first", 7),
    }
    rows = manifest.rows_by_key("source", named=True, unique=True)
    mislabeled_row = rows["Zoë <b>/3_9.png"]
    assert mislabeled_row["identity"] == "three"
    assert mislabeled_row["claimed_name"] == "Zoë <b>"
    assert mislabeled_row["cleaner_score"] < 0.5 < rows["Zoë <b>/1_2.png"]["cleaner_score"]
    assert rows["a copy first/1_1.png"]["duplicate_of"] == rows["Zoë <b>/1_1.png"]["face_id"]
    assert rows["7_9.png"]["identity"] == "a copy first"
    assert rows["Zoë <b>/10_1.png"]["dropped"] == "label_noise"
    assert rows["tie/4_1.png"]["dropped"] == "no_dominant_person"
    assert rows["8_1.png"]["dropped"] == "unlabelled"


def test_recordio_keeps_its_labels_and_its_bytes(tmp_path, crops_by_person):
    records = [
        (label, path.read_bytes()) for label in range(4) for path in crops_by_person[label][:5]
    ]
    records += [(2, crops_by_person[9][0].read_bytes()), (3, b"not an image")]
    project = tmp_path / "project"
    manifest = run_direct_clean(write_recordio(tmp_path / "train.rec", records), project)
    invalid_rows = manifest.filter(pl.col("source").is_in(["2/20", "3/21"]))
    assert invalid_rows["dropped"].to_list() == ["label_noise", "not_a_photo"]
    kept_faces = manifest.drop_nulls("identity")
    assert len(kept_faces) >= 18
    assert kept_faces["identity"].equals(kept_faces["claimed_name"])
    for source, crop in kept_faces["source", "crop"].rows():
        _, expected_bytes = records[int(source.split("/")[1])]
        assert (project / "dataset" / crop).read_bytes() == expected_bytes


def test_aligned_crops_keep_their_pixels(tmp_path, crops_by_person):
    photos = tmp_path / "photos"
    photos.mkdir()
    for number, suffix in enumerate(["png", "bmp", "jpg"]):
        image = Image.open(crops_by_person[0][number]).point(lambda level: level ^ 1)
        image.save(photos / f"{number}.{suffix}")
    load_face(1).save(photos / "photo.png")
    manifest = run_direct_clean(photos, tmp_path / "project", "--aligned")
    assert manifest["dropped"].to_list() == [None, None, None, "wrong_size"]
    assert manifest["identity"].drop_nulls().n_unique() == 1
    for source, crop in manifest.drop_nulls("crop")["source", "crop"].rows():
        published_image = Image.open(tmp_path / "project/dataset" / crop)
        assert published_image.tobytes() == Image.open(photos / source).tobytes()


def test_real_source_trains_a_cleaner_that_another_project_reuses(tmp_path, crops_by_person):
    label_count = 12
    impostors = crops_by_person[label_count:]
    photos = tmp_path / "photos"
    kept_sources = []
    for label, crops in enumerate(crops_by_person[:label_count]):
        noise = [impostors[(label + offset) % len(impostors)][offset] for offset in range(3)]
        copy_files(crops[:4] + noise, tmp_path / "source" / str(label))
        copy_files(crops[4:7] + noise[:1], photos / str(label))
        kept_sources += [f"{label}/{path.name}" for path in crops[:4]]
    (tmp_path / "kept.txt").write_text("\n".join(kept_sources))

    options = ["--aligned", "--labels=folders", "--set=amc.steps=3"]
    source_options = [f"--set=amc.source={tmp_path}/source", f"--set=amc.kept={tmp_path}/kept.txt"]
    first_manifest = run_direct_clean(photos, tmp_path / "first", *options, *source_options)
    report = read_stage_report(tmp_path / "first", AMC_OUTPUT)
    assert report["metrics"]["meta_steps"] == 3
    assert report["plots"].keys() == {"cosines_within_folders", "adapter_curve"}
    assert first_manifest.filter(dropped="label_noise").height == label_count

    cleaner_option = f"--set=amc.cleaner={tmp_path}/first/stages/{AMC_OUTPUT}/cleaner.pt"
    second_manifest = run_direct_clean(photos, tmp_path / "second", *options, cleaner_option)
    assert second_manifest["cleaner_score"].equals(first_manifest["cleaner_score"])


@pytest.mark.parametrize(
    ("people", "options", "expected_status"),
    [
        ([0, 0, 0, 1], [], "kept"),
        ([0, 1], [], "no_dominant_person"),
        ([0], ["--set=quality.min_side=200"], "no_usable_face"),
    ],
)
def test_single_label_gets_its_status(tmp_path, crops_by_person, people, options, expected_status):
    paths = [crops_by_person[person][number] for number, person in enumerate(people)]
    photos = write_recordio(tmp_path / "train.rec", [(0, path.read_bytes()) for path in paths])
    project = tmp_path / "project"
    arguments = ["clean", photos, "--out", project, "--models", fetch_opencv_models(), *options]
    with bypass_dagster():
        assert run_cli(*arguments) == (0 if expected_status == "kept" else 1)
    assert pl.read_parquet(project / "dataset/names.parquet")["status"].item() == expected_status
    assert read_manifest(project)["identity"].count() == (3 if expected_status == "kept" else 0)
