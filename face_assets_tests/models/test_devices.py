import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from face_assets.errors import ModelError
from face_assets.models import devices
from face_assets.models.devices import (
    force_torch_backend,
    get_device,
    use_device,
    uses_torch_backend,
)


@pytest.fixture
def visible_gpu(monkeypatch):
    monkeypatch.setattr(devices, "_has_nvidia_driver", lambda: True)
    monkeypatch.setattr(devices, "_has_visible_gpu", lambda: True)
    monkeypatch.setattr(devices, "_run_gpu_probe", lambda: None)


def test_auto_does_not_import_torch_without_a_driver(monkeypatch):
    monkeypatch.setattr(devices, "_has_nvidia_driver", lambda: False)
    monkeypatch.setitem(sys.modules, "torch", None)  # an import then fails
    devices._has_visible_gpu.cache_clear()
    with use_device("auto"):
        assert get_device() == "cpu"
        assert not uses_torch_backend()


def test_setting_applies_to_all_threads_until_its_block_ends(visible_gpu):
    with use_device("cpu"), ThreadPoolExecutor(1) as executor:
        assert executor.submit(get_device).result() == "cpu"
        with use_device("cuda"):
            assert uses_torch_backend()
        assert not uses_torch_backend()
    assert get_device() == "cuda"


def test_cuda_without_a_gpu_fails_on_entry(monkeypatch):
    monkeypatch.setattr(devices, "_has_visible_gpu", lambda: False)
    with pytest.raises(ModelError, match=r"device='cuda'.*no CUDA GPU"), use_device("cuda"):
        pass
    assert get_device() == "cpu"


@pytest.mark.parametrize("setting", ["auto", "cuda"])
def test_unusable_gpu_is_reported_with_its_cause(visible_gpu, monkeypatch, setting):
    def raise_kernel_error():
        raise RuntimeError("CUDA error: no kernel image is available\nFor debugging consider")

    monkeypatch.setattr(devices, "_run_gpu_probe", raise_kernel_error)
    expected_message = r"cannot use it \(CUDA error: no kernel image is available\).*device=cpu"
    with pytest.raises(ModelError, match=expected_message), use_device(setting):
        get_device()


def test_forcing_the_torch_backend_keeps_the_device():
    with use_device("cpu"):
        with force_torch_backend(), use_device("cpu"):
            assert uses_torch_backend()
            assert get_device() == "cpu"
        assert not uses_torch_backend()
