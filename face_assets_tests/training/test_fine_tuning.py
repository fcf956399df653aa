import sys

import numpy as np
import onnx
import polars as pl
import pytest

from face_assets.clustering.embedding_dataset import create_in_memory_dataset
from face_assets.config import TrainingSettings
from face_assets.models.model_file import ModelFile
from face_assets.schemas import VERIFICATION_PAIRS
from face_assets.training.fine_tuned_model import FineTunedModel
from face_assets.training.fine_tuning import fine_tune_model
from face_assets.training.training_split import assign_training_splits
from face_assets.training.verification_set import VerificationSet
from face_assets.utils.arrays import l2_normalize
from face_assets.utils.hashing import hash_file, hash_value
from face_assets_tests.support.embeddings import generate_embeddings
from face_assets_tests.training.tiny_recogniser import EMBEDDING_DIM, build_tiny_recogniser


class CancelledError(Exception):
    pass


def generate_noisy_embeddings(seed, noise_std):
    """Return embeddings with noise along one direction, which whitening damps, and labels."""
    embeddings, labels = generate_embeddings([8] * 40, EMBEDDING_DIM, 0.95, seed)
    embeddings[:, 0] += np.random.default_rng(seed).normal(0, noise_std, len(labels))
    return l2_normalize(embeddings), labels


def build_verification_set(noise_std):
    embeddings, labels = generate_noisy_embeddings(1, noise_std)
    first_images = np.argsort(labels)
    is_same_person = np.arange(len(labels)) % 2 == 0
    second_images = np.where(is_same_person, np.roll(first_images, -1), np.roll(first_images, 8))
    pairs = pl.DataFrame(
        [first_images, second_images, is_same_person], VERIFICATION_PAIRS.schema, orient="col"
    )
    return VerificationSet(crops=None, embeddings=np.stack([embeddings] * 2), pairs=pairs)


def run_fine_tuning(directory, depth="embedding", activation="Relu", **overrides):
    embeddings, labels = generate_noisy_embeddings(0, noise_std=1.0)
    face_keys = [hash_value(index) for index in range(len(labels))]
    faces = pl.DataFrame({"face": face_keys, "cluster": labels}).with_columns(yaw=0.0)
    no_keys = pl.Series(dtype=pl.String)
    faces = assign_training_splits(
        faces, TrainingSettings(), depth, hold_out=False, learned_face_keys=no_keys
    )
    onnx.save(build_tiny_recogniser(activation), directory / "tiny.onnx")
    (directory / "output").mkdir()
    arguments = {
        "impostor_level": 0.0,
        "read_frozen_outputs": lambda rows, _depth: iter([embeddings[rows["index"]]]),
        "read_encoded_crops": lambda rows: [b"unread"] * len(rows),
        "verification_set": build_verification_set(noise_std=1.0),
        "starting_model": ModelFile(directory / "tiny.onnx"),
        "depth": depth,
        "settings": TrainingSettings(),
        "precision": "f32",
        "output_directory": directory / "output",
        "checkpoint_directory": directory / "checkpoints",
        "report_progress": lambda _fraction: None,
    }
    dataset = create_in_memory_dataset(embeddings)
    return fine_tune_model(faces.with_row_index(), dataset, **arguments | overrides)


def test_better_model_is_promoted_and_stored(tmp_path):
    completed_fractions = []
    result = run_fine_tuning(
        tmp_path, settings=TrainingSettings(epochs=6), report_progress=completed_fractions.append
    )

    assert result.is_promoted
    assert result.accuracy_after > result.accuracy_before
    assert result.note.startswith("promoted (depth embedding): accuracy on the verification set")
    assert len(completed_fractions) == len(result.losses)
    assert completed_fractions[-1] == 1
    model = FineTunedModel(tmp_path / "output", "f32")
    assert model.depth == "embedding"
    assert model.digest == hash_file(tmp_path / "output/recogniser.onnx")
    assert model.probe.shape == (EMBEDDING_DIM,)


def test_default_depth_is_promoted_without_torch(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "face_assets.training.trainer", None)  # fails an import
    result = run_fine_tuning(tmp_path)
    assert result.is_promoted
    assert result.accuracy_after > result.accuracy_before
    assert result.losses == []


def test_model_without_a_measured_gain_leaves_no_files(tmp_path):
    result = run_fine_tuning(tmp_path, verification_set=None)
    assert not result.is_promoted
    assert result.note.startswith("not promoted, for no clear gain (depth embedding)")
    assert not any((tmp_path / "output").iterdir())


def test_reached_target_accuracy_skips_training(tmp_path):
    result = run_fine_tuning(
        tmp_path,
        verification_set=build_verification_set(noise_std=0.0),
        settings=TrainingSettings(target_accuracy=0.9),
    )
    assert "target accuracy is reached" in result.note
    assert result.losses == []


@pytest.mark.parametrize("depth", ["blocks", "network"])
def test_unsupported_operator_skips_training_with_a_note(tmp_path, depth):
    result = run_fine_tuning(tmp_path, depth, activation="Asinh")
    assert not result.is_promoted
    assert result.note.startswith("not trained")
    assert "Asinh" in result.note


def test_progress_callback_cancels_training(tmp_path):
    def cancel_training(_fraction):
        raise CancelledError

    with pytest.raises(CancelledError):
        run_fine_tuning(
            tmp_path, settings=TrainingSettings(epochs=1), report_progress=cancel_training
        )
