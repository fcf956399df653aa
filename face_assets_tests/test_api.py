import errno
import os
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

import face_assets
from face_assets import api, errors
from face_assets_tests.support.embeddings import generate_embeddings
from face_assets_tests.support.material import fetch_opencv_models, fetch_orl_photos
from face_assets_tests.support.photos import load_face, save_people
from face_assets_tests.support.projects import get_identities_by_source

REFERENCE_PAGE = Path(__file__).parents[1] / "docs" / "python-api.md"
READ_GLOBAL_STATE = """
import gc, logging, os, signal, sys

def read_global_state():
    loggers = [logging.getLogger(name) for name in ("", "face_assets")]
    return {
        "directory": os.getcwd(),
        "gc": (gc.isenabled(), gc.get_freeze_count() > 1000, list(gc.callbacks)),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "blocked_signals": signal.pthread_sigmask(signal.SIG_BLOCK, []),
        "logging": [(logger.level, list(logger.handlers), logger.disabled) for logger in loggers],
    }

initial_state = read_global_state()
"""


def run_script(directory, code):
    (directory / "script.py").write_text(code)
    result = subprocess.run(
        [sys.executable, "script.py"], cwd=directory, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result


def write_verification_set(directory):
    """Write two folds, each with one genuine pair and one impostor pair, in LFW's layout."""
    for person in (11, 12):
        (directory / f"s{person}").mkdir(parents=True)
        for number in (1, 2):
            load_face(person, number).save(directory / f"s{person}/s{person}_{number:04}.jpg")
    lines = ["2 1", "s11 1 2", "s11 1 s12 1", "s12 1 2", "s11 2 s12 2"]
    (directory / "pairs.txt").write_text("\n".join(lines))


def test_import_loads_no_library_and_changes_no_state(tmp_path):
    code = """
initial_environment = dict(os.environ)
import face_assets
face_assets.clean_photos
assert not {"numpy", "polars", "pydantic", "dagster", "torch"} & sys.modules.keys()
assert read_global_state() == initial_state
assert os.environ == initial_environment
"""
    run_script(tmp_path, READ_GLOBAL_STATE + code)


def test_every_public_name_resolves_and_is_in_the_reference():
    error_names = {name for name, value in vars(errors).items() if isinstance(value, type)}
    assert error_names <= set(dir(face_assets))
    method_names = [name for name in vars(api.Project) if not name.startswith("_")]
    reference = REFERENCE_PAGE.read_text()
    assert [name for name in [*dir(face_assets), *method_names] if name not in reference] == []
    assert all(callable(getattr(face_assets, name)) for name in dir(face_assets))
    assert not hasattr(face_assets, "scan_photos")


def test_script_without_a_main_guard_prints_nothing_and_keeps_global_state(tmp_path):
    save_people(tmp_path / "photos", [1, 2], [1, 2])
    code = f"""
import face_assets
project = face_assets.clean_photos("photos", "project", models={str(fetch_opencv_models())!r})
project.search_faces("photos/s1/1.png")
project.export_dataset("out")
assert read_global_state() == initial_state, (read_global_state(), initial_state)
"""
    result = run_script(tmp_path, READ_GLOBAL_STATE + code)
    assert (result.stdout, result.stderr) == ("", "")


def test_reference_examples_run_in_a_notebook(tmp_path):
    save_people(tmp_path / "photos", [1, 2, 3], [1, 2, 3])
    load_face(2, 7).save(tmp_path / "new.jpg")
    write_verification_set(tmp_path / "pairs")
    local_bundle = repr(str(fetch_opencv_models()))  # the name would cause a download
    reference = REFERENCE_PAGE.read_text().replace('"opencv"', local_bundle)
    examples = re.findall(r"```python\n(.*?)```", reference, re.DOTALL)
    assertions = """
assert summary.identity_count == labels["identity"].n_unique() == 3
assert set(kept_faces.filter(identity=identity)["source"].str.head(2)) == {"s2"}
assert (export.splits["train"].num_image, erasure.photo_count) == (9, 3)
assert (len(dataset), crops.shape) == (6, (4, 3, 112, 112))
assert evaluation.true_accept_rates[0.1] == 1
dg.Definitions.validate_loadable(defs)
"""
    cells = [nbformat.v4.new_code_cell(code) for code in [*examples, assertions]]
    notebook = nbformat.v4.new_notebook(cells=cells)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()


def test_embeddings_and_search_agree_with_the_manifest(orl_project):
    project = face_assets.open_project(str(orl_project))
    manifest = project.read_manifest()
    kept_faces = manifest.drop_nulls("identity").join(project.read_embeddings(), "face_id")
    assert len(kept_faces) == project.summarize_dataset().face_count
    assert np.allclose(np.linalg.norm(kept_faces["embedding"].to_numpy(), axis=1), 1, atol=0.01)

    photo_path = fetch_orl_photos() / "s9/2.pgm"
    matches = project.search_faces(photo_path, top_k=2)
    assert {matches["identity"][0]} == get_identities_by_source(manifest)["s9/2.pgm"]
    assert matches.equals(project.search_faces(photo_path.read_bytes(), top_k=2))


def test_cluster_embeddings_accepts_an_array_or_a_file(tmp_path):
    embeddings, _ = generate_embeddings([5, 9, 20])
    np.save(tmp_path / "faces.npy", embeddings)
    labels = face_assets.cluster_embeddings(embeddings)
    assert labels["identity"].n_unique() == 3
    assert labels.equals(face_assets.cluster_embeddings(str(tmp_path / "faces.npy")))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"photos": None}, "photos=None"),
        ({"project": 7}, "project=7"),
        ({"models": ["opencv"]}, "models="),
        ({"labels": "names"}, "labels"),
        ({"rounds": 0}, "rounds"),
        ({"retrain": "no"}, "retrain='no'"),
        ({"settings": "merge.threshold=0.5"}, "settings="),
        ({"settings": {"merge.threshold": None}}, "merge.threshold"),
        ({"settings": {"merge.treshold": 0.5}}, "no such setting"),
        ({"rounds": 1, "settings": {"rounds": 3}}, "given twice"),
    ],
)
def test_invalid_argument_of_clean_is_named_and_nothing_is_written(tmp_path, arguments, message):
    defaults = {"photos": fetch_orl_photos(), "project": tmp_path / "project"}
    with pytest.raises(face_assets.InputError, match=message):
        face_assets.clean_photos(**defaults | {"models": fetch_opencv_models()} | arguments)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("method_name", "arguments", "message"),
    [
        ("search_faces", {"photo": "a.jpg", "top_k": 0}, "top_k=0"),
        ("search_faces", {"photo": "a.jpg", "top_k": 1.5}, "top_k=1.5"),
        ("search_faces", {"photo": b"no image"}, "not a readable photo"),
        ("explain_photo", {"photo": 1}, "photo=1"),
        ("forget_identity", {"identity": None}, "identity=None"),
        ("export_dataset", {"destination": "out", "format": "zip"}, "zip"),
        ("export_dataset", {"destination": "out", "validation": 2}, "validation"),
        ("export_dataset", {"destination": "out", "validation": "half"}, "validation"),
    ],
)
def test_invalid_argument_of_a_method_is_named(
    orl_project, tmp_path, monkeypatch, method_name, arguments, message
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(face_assets.InputError, match=message):
        getattr(face_assets.open_project(orl_project), method_name)(**arguments)


def test_error_inside_a_dagster_step_keeps_its_type(tmp_path, monkeypatch):
    photos = save_people(tmp_path / "photos", [1], [1])
    arguments = {"project": tmp_path / "project", "models": fetch_opencv_models()}

    def fail_with_full_disk(*_arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(face_assets.ExecutionError, match="space"):
        patch.setattr("face_assets.execution.cache.write_record", fail_with_full_disk)
        face_assets.clean_photos(photos, **arguments)
    with pytest.raises(face_assets.EmptyDatasetError, match="too_small"):
        face_assets.clean_photos(photos, **arguments, settings={"quality.min_side": 500})
