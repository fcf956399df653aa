import io
import json

import polars as pl
import pytest
import webdataset
from PIL import Image

from face_assets.cli import parser
from face_assets.publishing.exports.formats import EXPORT_FORMATS
from face_assets.sources.recordio import RecordIOSource
from face_assets.sources.verification_pairs import read_verification_pairs
from face_assets_tests.support.material import fetch_opencv_models, fetch_orl_photos
from face_assets_tests.support.photos import load_face
from face_assets_tests.support.projects import copy_project, read_manifest, run_clean, run_cli


@pytest.fixture
def project(orl_project, tmp_path):
    return copy_project(orl_project, tmp_path)


def run_export(project, export_format, *options, name=None):
    destination = project.parent / (name or export_format)
    assert run_cli("export", project, "--format", export_format, "--to", destination, *options) == 0
    return destination


def read_expected_samples(project, destination, split="train"):
    """Return the dataset's crop and class index for each face of the split's identities."""
    classes = pl.read_parquet(destination / "classes.parquet").filter(split=split)
    rows = read_manifest(project).join(classes, "identity")["crop", "class"].rows()
    return {((project / "dataset" / crop).read_bytes(), class_index) for crop, class_index in rows}


def read_recordio_samples(path):
    source = RecordIOSource(path)
    records = source.list_files()["source", "path"].rows()
    return [(source.read_file(address), int(name.split("/")[0])) for name, address in records]


def test_parser_offers_every_export_format():
    assert set(parser.EXPORT_FORMATS) == set(EXPORT_FORMATS)


def test_recordio_and_webdataset_hold_each_crop_under_its_class(project, capsys):
    destination = run_export(project, "recordio", "--validation", "0.25")
    counts = json.loads((destination / "export.json").read_text())
    assert f"num_image = {counts['train']['num_image']}" in capsys.readouterr().out
    assert counts["validation"]["num_classes"] == 10
    assert (destination / "property").read_text() == f"{counts['train']['num_classes']},112,112"
    for split in ("train", "validation"):
        samples = read_recordio_samples(destination / f"{split}.rec")
        assert set(samples) == read_expected_samples(project, destination, split)
        assert len(samples) == counts[split]["num_image"]
        class_indices = [class_index for _, class_index in samples]
        assert class_indices != sorted(class_indices)

    tar_directory = run_export(project, "webdataset", "--json")  # it keeps the split
    assert json.loads(capsys.readouterr().out)["splits"]["train"] == counts["train"]
    tar_file = webdataset.WebDataset(str(tar_directory / "train-000000.tar"), shardshuffle=False)
    samples = {(sample["jpg"], int(sample["cls"])) for sample in tar_file}
    assert samples == read_expected_samples(project, destination)


def test_pairs_come_from_identities_outside_the_training_export(project, capsys):
    pairs_directory = run_export(project, "pairs")
    training_directory = run_export(project, "recordio")
    held_out = {path.name for path in pairs_directory.iterdir() if path.is_dir()}
    classes = pl.read_parquet(training_directory / "classes.parquet")
    assert len(held_out) == 4
    assert held_out.isdisjoint(classes.filter(split="train")["identity"])
    text_pairs = read_verification_pairs(pairs_directory / "pairs.txt")
    binary_pairs = read_verification_pairs(pairs_directory / "pairs.bin")
    assert [path.read_bytes() for path in text_pairs.images] == binary_pairs.images
    assert (text_pairs.image_indices == binary_pairs.image_indices).all()
    assert (text_pairs.is_same_person == binary_pairs.is_same_person).all()
    assert (text_pairs.is_same_person.reshape(10, -1).mean(1) == 0.5).all()

    capsys.readouterr()
    evaluate = ["evaluate", "--models", fetch_opencv_models(), "--pairs"]
    assert run_cli(*evaluate, pairs_directory / "pairs.txt", "--json") == 0
    accuracy = json.loads(capsys.readouterr().out)["accuracy"]
    assert accuracy > 0.97
    assert run_cli(*evaluate, pairs_directory / "pairs.bin", "--roc", project / "roc.png") == 0
    output = capsys.readouterr().out
    assert f"Accuracy: {accuracy:.4f}" in output
    assert "too few pairs" in output
    assert Image.open(project / "roc.png").format == "PNG"

    run_export(project, "recordio", "--validation", "0", "--new-split", name="everyone")
    assert run_cli("export", project, "--format", "pairs", "--to", project.parent / "leaky") == 1
    assert "held nobody out" in capsys.readouterr().err


def test_folders_hold_crops_or_originals_of_any_stage(project, capsys):
    faces = read_manifest(project).drop_nulls("identity")
    destination = run_export(project, "folders", "--min-faces", "10", "--max-faces", "9")
    face_counts = faces["identity"].value_counts().rows()
    expected_sizes = {identity: 9 for identity, face_count in face_counts if face_count >= 10}
    sizes = {path.name: len(list(path.iterdir())) for path in destination.glob("*/")}
    assert sizes == expected_sizes
    assert f"Left out: {len(face_counts) - len(expected_sizes)} " in capsys.readouterr().out

    originals = run_export(project, "folders", "--originals", name="photos")
    face = faces.row(0, named=True)
    exported_photo = originals / face["identity"] / f"{face['face_id']}.pgm"
    assert exported_photo.read_bytes() == (fetch_orl_photos() / face["source"]).read_bytes()

    for stage in ("aligned_faces", "quality_labels", "embeddings", "search_folders", "amc_labels"):
        crops = list(run_export(project, "folders", "--stage", stage, name=stage).glob("*/*.jpg"))
        assert len(faces) <= len(crops) <= 400
    assert len(crops) == len(faces)


def test_export_never_overwrites(project, capsys):
    for destination in (project.parent, project / "dataset" / "new", fetch_orl_photos() / "new"):
        assert run_cli("export", project, "--format", "folders", "--to", destination) == 1
    assert len(capsys.readouterr().err.splitlines()) == 3


def test_aligned_photos_lose_their_exif(tmp_path):
    photo_path = tmp_path / "photos" / "a.jpg"
    photo_path.parent.mkdir()
    exif = Image.Exif()
    exif[0x013B] = "the photographer"
    load_face(1).resize((112, 112)).save(photo_path, exif=exif, quality=95)
    run_clean(photo_path.parent, tmp_path / "project", "--aligned")
    [crop] = (path.read_bytes() for path in run_export(tmp_path / "project", "folders").glob("*/*"))
    assert b"photographer" not in crop
    assert Image.open(io.BytesIO(crop)).tobytes() == Image.open(photo_path).tobytes()
