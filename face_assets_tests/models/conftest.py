import pytest

from face_assets.models.backends import torch_backend


@pytest.fixture(autouse=True)
def small_torch_batches(monkeypatch):
    monkeypatch.setattr("face_assets.models.backends.torch_backend.get_crop_batch_size", lambda: 4)
    monkeypatch.setattr(torch_backend, "CANVAS_PIXEL_COUNT", 12 * 128**2)
