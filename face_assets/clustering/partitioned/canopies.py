"""Canopies (McCallum et al., 2000): cheap, approximate clusters that limit the exact comparisons.

Their centroids stay on disk. A query scans a constant number of them, so the chance of
finding a given pair in one pass falls as the collection grows. The passes therefore continue until
few pairs are left to find.
"""

import logging
import math
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from more_itertools import chunked
from polars import col

from face_assets.clustering.duplicates import resolve_original_rows
from face_assets.clustering.embedding_dataset import BLOCK_ROW_COUNT, EmbeddingDataset
from face_assets.clustering.impostors import compute_robust_std
from face_assets.clustering.neighbor_index import split_rows_by_key
from face_assets.clustering.partitioned.canopy_pass import (
    LINK_DTYPE,
    CanopyPass,
    Records,
    Regions,
    create_canopy_records,
    create_links,
    create_regions,
)
from face_assets.clustering.partitioned.projection import (
    fit_projection,
    project_embeddings,
    sample_evenly,
)
from face_assets.clustering.partitioned.workspace import (
    STORED_DTYPE,
    WRITE_BUFFER_BYTES,
    Workspace,
    append_records,
)
from face_assets.utils.arrays import FloatArray, IntArray, compute_row_dot_products
from face_assets.utils.threads import get_core_count, map_in_threads

logger = logging.getLogger(__name__)

# benchmarks/scale.py measures the effect of these on time and accuracy.
MAX_REGION_SIZE = 2**20  # canopies. In smaller regions, a pair meets in fewer passes
MIN_REGION_SIZE = 2**15  # whatever `memory_limit` is
COARSE_SCAN_COUNT = 2000  # canopies a query, while most have many others of their person
FINE_SCAN_COUNT = 12_000
MIN_COARSE_FALL = 0.3  # the fraction of the canopies that a pass joins if that still holds
MAX_MISSED_JOINS = 0.002  # for each face. It is about the BCubed recall that they cost
MAX_PASS_COUNT = 16
MAX_LINK_COUNT = 3  # for each canopy
LINK_BATCH_SIZE = 2**21  # sorted at once

RETAINED_VARIANCE = 0.85  # by the projection of an embedding with over 128 dimensions
MIN_IMPOSTOR_STD = 0.02  # of cosines. A sample of identical embeddings has none
REGION_BYTES_PER_VALUE = 8  # at the peak: a float32, a stored copy, and the neighbors
MIN_TASKS_PER_CORE = 4  # with fewer, the last tasks would leave cores idle


class Canopies(NamedTuple):
    root_rows: IntArray  # the row of one face of each face's canopy, shape (face_count,)
    links: Records  # of LINK_DTYPE: the roots of canopies that may show one person


def find_canopies(dataset: EmbeddingDataset, workspace: Workspace) -> Canopies:
    """Join the faces that are probably one person. `dataset` holds centered embeddings."""
    face_count = len(dataset)
    sample = sample_evenly(dataset)
    projection = fit_projection(sample, RETAINED_VARIANCE)
    sample = project_embeddings(sample, projection)
    embedding_dim = sample.shape[1]
    impostor_std = _estimate_impostor_std(sample)
    canopy_bytes = REGION_BYTES_PER_VALUE * embedding_dim
    affordable_size = max(workspace.task_memory_limit // canopy_bytes, MIN_REGION_SIZE)
    region_size = min(affordable_size, MAX_REGION_SIZE)

    parent_rows = np.arange(face_count, dtype=np.int32)
    links = np.empty(0, LINK_DTYPE)
    canopy_count = face_count
    scan_count = COARSE_SCAN_COUNT
    fine_join_counts: list[int] = []
    with workspace.create_temporary_directory() as directory:

        def create_pass_regions(pass_index: int) -> Regions:
            region_count = math.ceil(canopy_count / region_size)
            return create_regions(
                directory / str(pass_index), region_count, embedding_dim, pass_index
            )

        regions = create_pass_regions(0)
        _write_faces(dataset, projection, regions)
        for pass_index in range(MAX_PASS_COUNT):
            next_regions = create_pass_regions(pass_index + 1)
            canopy_pass = CanopyPass(
                regions, next_regions, face_count, impostor_std, scan_count, pass_index
            )
            _run_tasks(canopy_pass, workspace, region_size * canopy_bytes)
            shutil.rmtree(regions.directory, ignore_errors=True)
            regions = next_regions

            joins = _read_links(regions.directory, "joins")
            parent_rows[joins["source"]] = joins["target"]
            new_links = _read_links(regions.directory, "links")
            links = _update_links(np.concatenate([links, new_links]), parent_rows)
            is_coarse = len(joins) > MIN_COARSE_FALL * canopy_count
            canopy_count -= len(joins)
            logger.debug("pass %d: %d canopies, %d links", pass_index, canopy_count, len(links))
            if scan_count == FINE_SCAN_COUNT:
                fine_join_counts.append(len(joins))
                if _estimate_missed_joins(fine_join_counts) <= MAX_MISSED_JOINS * face_count:
                    break
            if not is_coarse:
                scan_count = FINE_SCAN_COUNT
    return Canopies(resolve_original_rows(parent_rows), links)


def _estimate_missed_joins(join_counts: list[int]) -> float:
    """Return the sum of the geometric series that continues the last two passes' counts."""
    if not join_counts[-1]:
        return 0
    if len(join_counts) < 2 or join_counts[-1] >= join_counts[-2]:
        return MAX_PASS_COUNT * join_counts[-1]
    return join_counts[-1] ** 2 / (join_counts[-2] - join_counts[-1])


def _estimate_impostor_std(sample: FloatArray) -> float:
    cosines = compute_row_dot_products(sample, np.roll(sample, len(sample) // 2, axis=0))
    return max(compute_robust_std(cosines), MIN_IMPOSTOR_STD)


def _write_faces(
    dataset: EmbeddingDataset, projection: FloatArray | None, regions: Regions
) -> None:
    """Write each face as a canopy of its own."""

    def encode_block(item: tuple[slice, FloatArray]) -> tuple[Records, IntArray]:
        rows, block = item
        projected = project_embeddings(block, projection)
        ids = np.arange(rows.start, rows.stop)
        records = create_canopy_records(ids, np.ones(len(ids)), projected)
        return records, regions.assign_regions(projected)

    block_bytes = BLOCK_ROW_COUNT * len(regions.directions) * STORED_DTYPE.itemsize
    encoded_blocks = map_in_threads(encode_block, dataset.iterate_blocks())
    for blocks in chunked(encoded_blocks, math.ceil(WRITE_BUFFER_BYTES / block_bytes)):
        records, record_regions = map(np.concatenate, zip(*blocks, strict=True))
        for region, rows in split_rows_by_key(record_regions).items():
            append_records(regions.directory / f"{region}.faces", records.take(rows))


def _run_tasks(canopy_pass: CanopyPass, workspace: Workspace, task_bytes: int) -> None:
    """Run the regions as concurrent tasks, or else one at a time, each on all cores."""
    region_count = canopy_pass.regions.directions.shape[1]
    core_count = get_core_count()
    has_enough_tasks = region_count >= MIN_TASKS_PER_CORE * core_count
    has_enough_memory = core_count * task_bytes <= workspace.task_memory_limit
    map_tasks = workspace.map_tasks if has_enough_tasks and has_enough_memory else map
    for _ in map_tasks(canopy_pass.join_canopies, range(region_count)):
        workspace.on_task_done()


def _read_links(directory: Path, name: str) -> Records:
    paths = sorted(directory.glob(f"{name}.*"))
    return np.concatenate([np.fromfile(path, LINK_DTYPE) for path in paths])


def _update_links(links: Records, parent_rows: IntArray) -> Records:
    """Name the canopies as after the last pass, and keep each one's best distinct links."""
    links["source"] = parent_rows[links["source"]]
    links["target"] = parent_rows[links["target"]]
    batch_count = 1 + len(links) // LINK_BATCH_SIZE
    batch_indices = links["source"] % batch_count
    batches = []
    for batch_index in range(batch_count):
        batch = links[batch_indices == batch_index]
        table = (
            pl.DataFrame({name: batch[name].copy() for name in ("source", "target", "score")})
            .filter(col("source") != col("target"))
            .sort("source", "score", "target", descending=True)
            .unique(["source", "target"], keep="first", maintain_order=True)
            .filter(col("source").ne_missing(col("source").shift(MAX_LINK_COUNT)))
        )
        batches.append(create_links(*(column.to_numpy() for column in table)))
    return np.concatenate(batches)
