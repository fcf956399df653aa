"""The disk, memory and workers that the partitioned steps may use."""

import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from face_assets.utils.arrays import FloatArray, IntArray
from face_assets.utils.threads import map_in_threads

TASK_MEMORY_FRACTION = 0.5  # of `memory_limit`. The rest is for the arrays with an entry a face
WRITE_BUFFER_BYTES = 2**26
# Unit vectors are stored as 16-bit fixed point, which NumPy converts far faster than float16.
STORED_DTYPE = np.dtype(np.int16)
FIXED_POINT_SCALE = np.float32(32_000)  # leaves a margin for rounding errors

type TaskMapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]


@dataclass(frozen=True)
class Workspace:
    """The resources of one step.

    Attributes:
        directory: The parent of the temporary directories, visible to every worker. None selects
            the system's.
        memory_limit: In bytes.
        map_tasks: An ordered map. It receives picklable functions that may run more than once.
        map_cpu_tasks: The same, for functions that need no GPU.
        on_task_done: Reports progress. It may raise to stop the step.
    """

    directory: Path | None
    memory_limit: int
    map_tasks: TaskMapper = map_in_threads
    map_cpu_tasks: TaskMapper = map_in_threads
    on_task_done: Callable[[], object] = lambda: None

    @property
    def task_memory_limit(self) -> int:
        """The bytes that all concurrent tasks of this process may use together."""
        return int(TASK_MEMORY_FRACTION * self.memory_limit)

    @contextmanager
    def create_temporary_directory(self) -> Iterator[Path]:
        # A task that ran twice may still be writing during the removal.
        with TemporaryDirectory(
            prefix=".face-assets-", dir=self.directory, ignore_cleanup_errors=True
        ) as directory:
            yield Path(directory)


def encode_unit_vectors(vectors: FloatArray) -> IntArray:
    return np.rint(vectors * FIXED_POINT_SCALE).astype(STORED_DTYPE)


def decode_unit_vectors(stored: IntArray) -> FloatArray:
    return np.multiply(stored, 1 / FIXED_POINT_SCALE, dtype=np.float32)


def write_records(path: Path, records: NDArray[Any]) -> None:
    """Write raw records atomically, even if another run of the same task writes `path` too."""
    temporary_path = path.with_name(f".{uuid.uuid4().hex}")
    records.tofile(temporary_path)
    temporary_path.replace(path)


def append_records(path: Path, records: NDArray[Any]) -> None:
    with path.open("ab") as file:
        file.write(np.ascontiguousarray(records).view(np.uint8))
