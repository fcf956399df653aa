from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from face_assets.errors import ModelError
from face_assets.training.onnx_transforms import MIXING_MATRIX_NAME, extract_trainable_subgraph
from face_assets.training.trainer import Trainer
from face_assets.training.training_config import get_default_config
from face_assets.utils.arrays import l2_normalize
from face_assets_tests.training.tiny_recogniser import EMBEDDING_DIM, build_trainable_model

FACE_COUNT = 64
CONFIG = replace(get_default_config("embedding"), epoch_count=1, batch_size=FACE_COUNT)


def generate_unit_vectors(count, seed):
    rng = np.random.default_rng(seed)
    return l2_normalize(rng.standard_normal((count, EMBEDDING_DIM), np.float32))


def train_mixing_layer(class_centers, config=CONFIG):
    subgraph = extract_trainable_subgraph(build_trainable_model(), "embedding")
    trainer = Trainer(subgraph, class_centers, config)
    embeddings = generate_unit_vectors(FACE_COUNT, seed=1)
    result = trainer.train_network(lambda indices, _: embeddings[indices], np.arange(FACE_COUNT))
    return trainer.class_centers.centers.numpy(), result


def enable_loss_scaling(monkeypatch, initial_scale):
    """Scale the loss on the CPU as on a GPU."""
    create_scaler = partial(torch.amp.GradScaler, "cpu", initial_scale)
    monkeypatch.setattr("face_assets.training.trainer.GradScaler", lambda *_, **__: create_scaler())


def test_step_updates_only_a_sample_of_a_million_centers():
    initial_centers = generate_unit_vectors(10**6, seed=0)
    centers, _ = train_mixing_layer(initial_centers)
    is_updated = (centers != initial_centers).any(axis=1)
    assert is_updated[:FACE_COUNT].all()
    assert is_updated.sum() <= CONFIG.sampled_class_count + FACE_COUNT


def test_loss_scaling_does_not_change_the_result(monkeypatch):
    initial_centers = generate_unit_vectors(FACE_COUNT, seed=0)
    config = replace(CONFIG, epoch_count=3)
    expected_centers, expected = train_mixing_layer(initial_centers, config)

    enable_loss_scaling(monkeypatch, 1024.0)
    centers, result = train_mixing_layer(initial_centers, config)

    assert np.array_equal(centers, expected_centers)
    assert np.array_equal(result.weights[MIXING_MATRIX_NAME], expected.weights[MIXING_MATRIX_NAME])


def test_steps_are_skipped_until_the_scaled_gradients_are_finite(monkeypatch):
    enable_loss_scaling(monkeypatch, 2.0**127)
    initial_centers = generate_unit_vectors(FACE_COUNT, seed=0)

    config = replace(CONFIG, epoch_count=20, logit_scale=1000)
    centers, result = train_mixing_layer(initial_centers, config)

    assert result.losses[1] == pytest.approx(result.losses[0], rel=1e-6)
    assert result.losses[-1] < result.losses[0] - 0.01
    assert np.isfinite(centers).all()


def test_diverged_loss_raises_an_error():
    with pytest.raises(ModelError, match="diverged at step 1"):
        train_mixing_layer(np.full((FACE_COUNT, EMBEDDING_DIM), np.nan, np.float32))
