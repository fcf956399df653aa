"""The process-wide state that computation needs, set for the duration of a run only."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from face_assets.extraction.library_settings import limit_opencv_threads
from face_assets.models.devices import use_device
from face_assets.utils.threads import limit_native_threads


@contextmanager
def configure_compute(device: Literal["auto", "cpu", "cuda"]) -> Iterator[None]:
    """Select the device, and leave the cores to our thread pool."""
    with use_device(device), limit_native_threads(), limit_opencv_threads():
        yield
