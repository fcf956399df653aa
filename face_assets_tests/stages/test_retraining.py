"""Retraining, with a bundle whose recogniser can be improved."""

import json
import shutil
import sys

import numpy as np
import polars as pl
import pytest
from PIL import ImageOps

from face_assets.extraction.decoding.jpeg import decode_jpeg
from face_assets.models.bundles import open_bundle
from face_assets.models.devices import force_torch_backend
from face_assets_tests.stages.pixel_recogniser import write_pixel_bundle
from face_assets_tests.support.direct_runs import bypass_dagster, run_direct_clean
from face_assets_tests.support.material import fetch_orl_photos
from face_assets_tests.support.photos import load_face, save_people
from face_assets_tests.support.projects import (
    copy_project,
    list_rebuilt_outputs,
    read_build_times,
    read_manifest,
    read_stage_report,
    run_clean,
    run_cli,
)

TRAINING_OPTIONS = [
    "--set=training.min_people=8",
    "--set=search.micro_threshold=0.001",
    "--set=precision=f32",  # a weak model's clusters depend on the rounding
]
NETWORK_OPTIONS = [*TRAINING_OPTIONS, "--set=training.depth=network", "--allow-removal"]
MODEL_OUTPUT = "round_1/retrained_model/all"


@pytest.fixture(scope="module")
def trained_project(tmp_path_factory, weak_bundle):
    directory = tmp_path_factory.mktemp("trained")
    photos = save_people(directory / "photos", range(1, 33), range(1, 11))
    options = [*TRAINING_OPTIONS, "--set=shard_size=200"]
    run_clean(photos, directory / "project", *options, models=weak_bundle)
    return directory / "project"


def read_run_record(project):
    return json.loads((project / "dataset/run.json").read_text())


def rerun_clean(project, *options):
    settings = read_run_record(project)["settings"]
    return run_direct_clean(settings["photos"], project, *options, models=settings["models"])


def assert_published_model_gives_the_stored_embeddings(project):
    from insightface.model_zoo import get_model

    embeddings = pl.read_parquet(
        project / "stages/round_2/embeddings/shard_00000/embeddings.parquet"
    )
    crops = pl.read_parquet(project / "stages/aligned_faces/shard_00000/crops.parquet")
    model = get_model(str(project / "dataset/models/recogniser.onnx"))
    for stored, jpeg in embeddings.join(crops, "face_id")["vector", "jpeg"].head(4).rows():
        [computed] = model.get_feat(decode_jpeg(jpeg)[..., ::-1].copy())
        assert computed @ stored / np.linalg.norm(computed) > 0.995


def test_better_model_is_promoted_and_published(trained_project):
    metrics = read_stage_report(trained_project, MODEL_OUTPUT)["metrics"]
    assert metrics["accuracy_after"] > metrics["accuracy_before"]
    run_record = read_run_record(trained_project)
    assert [summary["number"] for summary in run_record["rounds"]] == [1, 2]
    published_bundle = open_bundle(trained_project / "dataset/models")
    assert published_bundle.recogniser.digest == run_record["models"]["recogniser"]
    assert_published_model_gives_the_stored_embeddings(trained_project)


@pytest.mark.skipif(sys.platform != "linux", reason="workers need memfd_create")
def test_worker_processes_embed_with_the_retrained_model(trained_project, tmp_path):
    project = copy_project(trained_project, tmp_path)
    shutil.rmtree(project / "stages/round_2/embeddings")
    with force_torch_backend():
        manifest = rerun_clean(project)
    assert manifest["identity"].equals(read_manifest(trained_project)["identity"])
    assert_published_model_gives_the_stored_embeddings(project)


def test_few_new_photos_cause_no_retraining_until_requested(trained_project, weak_bundle, tmp_path):
    project = copy_project(trained_project, tmp_path)
    photos = shutil.copytree(trained_project.parent / "photos", tmp_path / "photos")
    save_people(photos, [40])
    initial_digests = read_run_record(project)["models"]
    build_times = read_build_times(project)
    run_direct_clean(photos, project, models=weak_bundle)
    assert read_run_record(project)["models"] == initial_digests
    for name in list_rebuilt_outputs(project, build_times):  # copied files are only hashed again
        assert not ("round" in name and name.endswith(("00000", "00001")))

    build_times = read_build_times(project)
    rerun_clean(project, "--retrain")
    assert read_run_record(project)["models"] != initial_digests
    for name in list_rebuilt_outputs(project, build_times):
        assert "round_2" in name or name in ("dataset", f"stages/{MODEL_OUTPUT}")

    rerun_clean(project, "--rounds=1")
    assert not (project / "stages/round_2").exists()
    assert not (project / "dataset/models").exists()
    assert not list(project.rglob("*.onnx"))


def test_model_that_learned_a_forgotten_photo_is_erased(trained_project, tmp_path):
    project = copy_project(trained_project, tmp_path)
    model_directory = project / "stages" / MODEL_OUTPUT
    learned_key = pl.read_parquet(model_directory / "faces.parquet").filter("learned")["face"][0]
    is_learned_photo = pl.col("sha256").str.starts_with(learned_key[:20])
    photo = read_manifest(project).filter(is_learned_photo)["source"].item()
    weights = np.load(model_directory / "mixing.npy").tobytes()[:256]
    assert weights in (project / "dataset/models/recogniser.onnx").read_bytes()
    with bypass_dagster():
        assert run_cli("forget", project, "--photo", photo) == 0
    assert not any(weights in path.read_bytes() for path in project.rglob("*") if path.is_file())
    assert read_stage_report(project, MODEL_OUTPUT)["counts"]["faces"]


def test_last_blocks_are_trained_and_promoted(trained_project, tmp_path):
    project = copy_project(trained_project, tmp_path)
    rerun_clean(project, "--set=training.depth=blocks", "--set=training.epochs=1")
    assert read_stage_report(project, MODEL_OUTPUT)["note"].startswith("promoted (depth blocks)")
    assert_published_model_gives_the_stored_embeddings(project)
    assert not (project / "stages/training").exists()


def test_whole_network_is_trained_and_promoted(orl_project, bundle, tmp_path):
    project = copy_project(orl_project, tmp_path)
    models = write_pixel_bundle(tmp_path / "models", bundle.detector.path, project, "Identity")
    run_direct_clean(fetch_orl_photos(), project, *NETWORK_OPTIONS, models=models)
    assert read_stage_report(project, MODEL_OUTPUT)["note"].startswith("promoted (depth network)")
    assert_published_model_gives_the_stored_embeddings(project)
    assert not (project / "stages/training").exists()


def test_recogniser_with_an_unknown_operator_cleans_without_retraining(
    orl_project, bundle, tmp_path, capsys
):
    project = copy_project(orl_project, tmp_path)
    models = write_pixel_bundle(tmp_path / "models", bundle.detector.path, project, "Softsign")
    manifest = run_direct_clean(fetch_orl_photos(), project, *NETWORK_OPTIONS, models=models)
    assert manifest["identity"].count() > 200
    note = read_stage_report(project, MODEL_OUTPUT)["note"]
    assert note.startswith("not trained (depth network)")
    assert "unknown operator Softsign" in note
    assert note in capsys.readouterr().out
    assert not (project / "dataset/models").exists()
    assert not (project / "stages/training").exists()


def test_verification_set_excludes_its_people_and_its_target_stops_training(orl_project, tmp_path):
    pair_lines = []
    for person in (1, 2, 40):
        name = f"p{person}"
        (tmp_path / name).mkdir()
        for number in range(1, 5):
            image = ImageOps.mirror(load_face(person, number))
            image.save(tmp_path / name / f"{name}_{number:04}.jpg")
            pair_lines += [f"{name} 1 {number}", f"{name} 1 p{person % 2 + 1} {number}"]
    (tmp_path / "pairs.txt").write_text("\n".join(pair_lines))

    project = copy_project(orl_project, tmp_path)
    options = ["--set=training.target_accuracy=0.7", "--set=training.min_people=8"]
    manifest = run_clean(fetch_orl_photos(), project, "--pairs", tmp_path / "pairs.txt", *options)
    is_in_pairs = pl.col("source").str.contains("^s(1|2|40)/")
    expected_rows = manifest.filter(is_in_pairs, pl.col("duplicate_of").is_null())
    assert manifest.filter(dropped="in_verification_set").equals(expected_rows)
    assert "target accuracy is reached" in read_run_record(project)["rounds"][0]["training"]


def test_insufficient_data_is_reported_and_trains_nothing(tmp_path, capsys):
    run_direct_clean(save_people(tmp_path / "photos", [1, 2]), tmp_path / "project")
    assert "not trained: too little data" in capsys.readouterr().out
    assert not (tmp_path / "project/dataset/models").exists()
