"""The faces of a collection as files that each hold a random sample of the buckets."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from more_itertools import chunked
from numpy.typing import NDArray

from face_assets.clustering.embedding_dataset import (
    BLOCK_ROW_COUNT,
    EmbeddingDataset,
    create_in_memory_dataset,
)
from face_assets.clustering.neighbor_index import split_rows_by_key
from face_assets.clustering.partitioned.buckets import NO_BUCKET, split_randomly
from face_assets.clustering.partitioned.projection import (
    MIN_EMBEDDING_DIM,
    fit_projection,
    project_embeddings,
    sample_evenly,
)
from face_assets.clustering.partitioned.workspace import (
    STORED_DTYPE,
    WRITE_BUFFER_BYTES,
    Workspace,
    append_records,
    decode_unit_vectors,
    encode_unit_vectors,
)
from face_assets.utils.arrays import BoolArray, IntArray
from face_assets.utils.threads import get_core_count, map_in_threads

# Numbers of faces.
MAX_UNPARTITIONED_SIZE = 150_000  # up to here, one index finds more of the poor faces' matches
MAX_PARTITION_SIZE = 2**16
MIN_PARTITION_SIZE = 2**12  # a smaller sample calibrates poorly, whatever `memory_limit` is
RETAINED_VARIANCE = 0.98  # by the projection of an embedding with over 128 dimensions
# The peak memory of a task.
TASK_BYTES_PER_VALUE = 14
TASK_BYTES_PER_FACE = 1500


class PartitionInput(NamedTuple):
    """What a task needs to load the selected faces of one partition."""

    path: Path
    is_selected: BoolArray  # of each row of the file
    attributes: dict[str, Any]  # the fields of the selected faces' `EmbeddingDataset`
    arrays: list[NDArray[Any] | None]  # the function's further arguments


@dataclass(frozen=True)
class Partitions:
    dataset: EmbeddingDataset  # with `bucket_indices`
    rows_by_path: dict[Path, IntArray]
    workspace: Workspace

    def map_datasets[Result](
        self, function: Callable[..., Result], mask: BoolArray, *arrays: NDArray[Any] | None
    ) -> Iterator[tuple[IntArray, Result]]:
        """Yield the rows of each partition where `mask` is true, and the result of their task.

        Args:
            function: Picklable. It receives those faces as a dataset in memory, and then those
                rows of each of `arrays`.
        """
        paths = [path for path, rows in self.rows_by_path.items() if mask[rows].any()]

        included_count = sum(map(len, self.rows_by_path.values()))

        def select_rows(path: Path) -> IntArray:
            return self.rows_by_path[path][mask[self.rows_by_path[path]]]

        def build_input(path: Path) -> PartitionInput:
            all_rows = self.rows_by_path[path]
            rows = select_rows(path)
            attributes = self.dataset.get_attributes(rows)
            _, attributes["photo_indices"] = np.unique(
                attributes["photo_indices"], return_inverse=True
            )
            fraction = len(all_rows) / included_count
            attributes["sampling_fraction"] = fraction * self.dataset.sampling_fraction
            selected_arrays = [None if array is None else array[rows] for array in arrays]
            return PartitionInput(path, mask[all_rows], attributes, selected_arrays)

        results = self.workspace.map_cpu_tasks(
            partial(_run_task, function), map(build_input, paths)
        )
        for path, result in zip(paths, results, strict=True):
            self.workspace.on_task_done()
            yield select_rows(path), result


@dataclass(frozen=True)
class SinglePartition:
    """A collection that this process clusters as a whole."""

    dataset: EmbeddingDataset

    def map_datasets[Result](
        self, function: Callable[..., Result], mask: BoolArray, *arrays: NDArray[Any] | None
    ) -> Iterator[tuple[IntArray, Result]]:
        """As `Partitions.map_datasets`."""
        if mask.any():
            dataset = self.dataset.select_faces(mask).load_into_memory()
            selected_arrays = [None if array is None else array[mask] for array in arrays]
            yield np.flatnonzero(mask), function(dataset, *selected_arrays)


def needs_partitions(dataset: EmbeddingDataset, workspace: Workspace) -> bool:
    affordable_size = _compute_affordable_size(dataset, workspace.task_memory_limit)
    return len(dataset) > min(affordable_size, MAX_UNPARTITIONED_SIZE)


@contextmanager
def open_partitions(
    dataset: EmbeddingDataset, bucket_indices: IntArray | None, workspace: Workspace | None
) -> Iterator[Partitions | SinglePartition]:
    """Given buckets, write the partitions in one pass over `dataset`, and remove them on exit."""
    if bucket_indices is None or workspace is None:
        yield SinglePartition(dataset)
        return
    core_memory_limit = workspace.task_memory_limit // get_core_count()
    partition_size = min(_compute_affordable_size(dataset, core_memory_limit), MAX_PARTITION_SIZE)
    is_included = bucket_indices != NO_BUCKET
    bucket_sizes = np.bincount(bucket_indices[is_included])
    bucket_partitions = split_randomly(bucket_sizes, partition_size)
    partition_indices = bucket_partitions[bucket_indices[is_included]]

    block_bytes = BLOCK_ROW_COUNT * dataset.embedding_dim * STORED_DTYPE.itemsize
    included = dataset.select_faces(is_included)
    projection = None
    if dataset.embedding_dim > MIN_EMBEDDING_DIM:
        projection = fit_projection(sample_evenly(included), RETAINED_VARIANCE)
    blocks = map_in_threads(
        lambda item: encode_unit_vectors(project_embeddings(item[1], projection)),
        included.iterate_blocks(),
    )
    with workspace.create_temporary_directory() as directory:
        start = 0
        for buffered_blocks in chunked(blocks, math.ceil(WRITE_BUFFER_BYTES / block_bytes)):
            embeddings = np.concatenate(buffered_blocks)
            buffered_partitions = partition_indices[start : start + len(embeddings)]
            for partition, rows in split_rows_by_key(buffered_partitions).items():
                append_records(directory / str(partition), embeddings[rows])
            start += len(embeddings)

        included_rows = np.flatnonzero(is_included).astype(np.int32)
        rows_by_path: dict[Path, IntArray] = {
            directory / str(partition): included_rows[rows]
            for partition, rows in split_rows_by_key(partition_indices).items()
        }
        del partition_indices, included_rows
        yield Partitions(replace(dataset, bucket_indices=bucket_indices), rows_by_path, workspace)


def _compute_affordable_size(dataset: EmbeddingDataset, memory_limit: int) -> int:
    """Return the number of faces that a task can cluster in `memory_limit` bytes."""
    face_bytes = TASK_BYTES_PER_VALUE * dataset.embedding_dim + TASK_BYTES_PER_FACE
    return max(memory_limit // face_bytes, MIN_PARTITION_SIZE)


def _run_task[Result](function: Callable[..., Result], partition: PartitionInput) -> Result:
    stored = np.fromfile(partition.path, STORED_DTYPE).reshape(len(partition.is_selected), -1)
    dataset = create_in_memory_dataset(decode_unit_vectors(stored[partition.is_selected]))
    del stored
    return function(replace(dataset, **partition.attributes), *partition.arrays)
