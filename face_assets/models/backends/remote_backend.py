"""Running inference from a worker process, on a backend that stays in its parent."""

from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from face_assets.models.backends.protocol import InferenceBackend
from face_assets.utils.arrays import FloatArray, PixelArray
from face_assets.utils.processes import call_parent

_shared_backends: WeakValueDictionary[int, InferenceBackend] = WeakValueDictionary()


class RemoteBackend:
    """A worker's proxy. It is valid for as long as the parent's backend exists."""

    def __init__(self, backend_id: int, fixed_batch_size: int | None) -> None:
        self._backend_id = backend_id
        self.fixed_batch_size = fixed_batch_size

    def run_inference(self, images: PixelArray) -> list[FloatArray]:
        return call_parent(_run_shared_backend, self._backend_id, np.ascontiguousarray(images))


def reduce_to_proxy(backend: InferenceBackend) -> tuple[Any, ...]:
    """Return the `__reduce__` value with which `backend` is unpickled as a `RemoteBackend`."""
    _shared_backends[id(backend)] = backend
    return RemoteBackend, (id(backend), backend.fixed_batch_size)


def _run_shared_backend(_context: object, backend_id: int, images: PixelArray) -> list[FloatArray]:
    return _shared_backends[backend_id].run_inference(images)
