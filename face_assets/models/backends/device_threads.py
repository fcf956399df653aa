"""One thread for each device, and the assignment of calling threads to devices."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import torch

from face_assets.models.devices import get_device

_creation_lock = threading.Lock()
_caller_counter = itertools.count()
_caller_state = threading.local()


def list_torch_devices() -> list[torch.device]:
    if get_device() == "cpu":
        return [torch.device("cpu")]
    return [torch.device("cuda", index) for index in range(torch.cuda.device_count())]


def select_caller_device(devices: list[torch.device]) -> torch.device:
    """Deal the devices to the calling threads in turn. Each thread serves one shard at a time."""
    if not hasattr(_caller_state, "number"):
        _caller_state.number = next(_caller_counter)
    return devices[_caller_state.number % len(devices)]


def get_device_thread(device: torch.device) -> ThreadPoolExecutor:
    """Return the only thread that may call `device`: cuDNN plans again for each thread."""
    with _creation_lock:
        return _create_device_thread(device)


@cache
def _create_device_thread(device: torch.device) -> ThreadPoolExecutor:
    executor = ThreadPoolExecutor(1, f"face-assets-{device}")
    if device.type == "cuda":
        executor.submit(torch.cuda.set_device, device).result()
    return executor
