"""Selecting the device, and with it the inference backend. The selection is process-wide."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Literal

from face_assets.errors import ModelError
from face_assets.utils.processes import is_worker_process

Device = Literal["cpu", "cuda"]
DeviceSetting = Literal["auto", "cpu", "cuda"]

NVIDIA_DRIVER_PATHS = ("/dev/nvidiactl", "/dev/dxg")  # the second is WSL's
CPU_CROP_BATCH_SIZE = 32
GPU_CROP_BATCH_SIZE = 256

# One entry for each open `with` block, since those of different threads may end in any order.
_active_settings: dict[object, DeviceSetting] = {}
_is_torch_backend_forced = False


@contextmanager
def use_device(setting: DeviceSetting) -> Iterator[None]:
    """Apply the `device` setting within the block.

    "cuda" is checked on entry. "auto" is resolved on first use, since that may import torch.
    """
    block_key = object()
    _active_settings[block_key] = setting
    try:
        if setting == "cuda":
            get_device()
        yield
    finally:
        del _active_settings[block_key]


@contextmanager
def force_torch_backend() -> Iterator[None]:
    """Take a GPU's code path on any device: the torch backend, with worker processes.

    This is how tests and benchmarks run that path on the CPU. It does not affect `get_device`.
    """
    global _is_torch_backend_forced
    was_forced = _is_torch_backend_forced
    _is_torch_backend_forced = True
    try:
        yield
    finally:
        _is_torch_backend_forced = was_forced


def get_device() -> Device:
    """Return the torch device of this process. A worker process leaves the GPU to its parent."""
    setting = ["auto", *_active_settings.values()][-1]
    if setting == "cpu" or is_worker_process():
        return "cpu"
    if setting == "auto" and not (_has_nvidia_driver() and _has_visible_gpu()):
        return "cpu"
    if not _has_visible_gpu():
        raise ModelError(
            "device='cuda', but torch finds no CUDA GPU. Check the NVIDIA driver, "
            "CUDA_VISIBLE_DEVICES and that torch is a CUDA build, or set device=cpu."
        )
    if problem := _find_gpu_problem():
        raise ModelError(
            f"device='{setting}': torch finds a GPU but cannot use it ({problem}). "
            "Free its memory, install a torch build that supports it, or set device=cpu."
        )
    return "cuda"


def uses_torch_backend() -> bool:
    """Return whether inference runs through torch: here or, for a worker, in its parent."""
    return is_worker_process() or _is_torch_backend_forced or get_device() == "cuda"


def may_use_torch_backend(setting: DeviceSetting) -> bool:
    """Predict `uses_torch_backend` without importing torch. The driver may have no usable GPU."""
    return _is_torch_backend_forced or (setting != "cpu" and _has_nvidia_driver())


def get_crop_batch_size() -> int:
    """Return the number of crops that one thread decodes and embeds at a time."""
    return GPU_CROP_BATCH_SIZE if uses_torch_backend() else CPU_CROP_BATCH_SIZE


def uses_cpu_bf16(precision: str) -> bool:
    if uses_torch_backend():
        return False
    from face_assets.models.backends.openvino_backend import uses_bf16

    return uses_bf16(precision)


@cache
def _has_nvidia_driver() -> bool:
    """This avoids importing torch, which takes seconds."""
    return any(map(os.path.exists, NVIDIA_DRIVER_PATHS))


@cache
def _has_visible_gpu() -> bool:
    import torch

    return torch.cuda.is_available()


def _find_gpu_problem() -> str | None:
    """Return the first line of the error that a small computation on the GPU raises."""
    try:
        _run_gpu_probe()
    except (RuntimeError, AssertionError) as error:
        return str(error).strip().partition("\n")[0] or type(error).__name__
    return None


@cache  # an exception is not cached, so a later run may find the GPU free
def _run_gpu_probe() -> None:
    import torch

    with warnings.catch_warnings(action="ignore"):  # the error names the same cause
        torch.ones(1, device="cuda").add(1).item()
