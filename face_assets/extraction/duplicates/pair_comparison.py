"""Verifying many pairs of faces as copies, in bounded memory.

`attributes` is a table from `compute_copy_attributes`. A pair is two of its row indices.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import BinaryIO

import numpy as np
import polars as pl
from more_itertools import chunked, flatten
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from face_assets.extraction.alignment import compute_resolutions, estimate_transforms
from face_assets.extraction.duplicates.comparison import CopyCandidate, compare_copies
from face_assets.extraction.duplicates.signatures import (
    SIGNATURE_LENGTH,
    compute_signature_cosines,
    compute_signatures,
)
from face_assets.utils.arrays import BoolArray, FloatArray, IntArray, split_into_slices
from face_assets.utils.threads import TaskMapper, map_in_threads

MIN_SIGNATURE_COSINE = 0.65
ALWAYS_COMPARED_DISTANCE = 0.1  # misplaced landmarks can spoil the signature of so close a copy
MAX_CENTER_SHIFT = 0.05  # a fraction of the photo's sides, between copies with the same framing
PAIRS_PER_TASK = 32
FACES_PER_TASK = 512
SIGNATURE_BATCH_SIZE = 128  # its arrays stay in the CPU cache

# From a shard and some of its face ids to batches with the columns of `schemas.CROPS`.
CropReader = Callable[[str, pl.Series], Iterable[pl.DataFrame]]


def compute_copy_attributes(faces: pl.DataFrame, shard: str) -> pl.DataFrame:
    """Reduce one shard's `FACES` table to the columns that this module needs."""
    return faces.select(
        "face_id",
        "crop_hash",
        "sha256",
        "quantization_step",
        "is_grayscale",
        shard=pl.lit(shard),
        resolution=compute_resolutions(estimate_transforms(faces["landmarks"].to_numpy())),
        photo_side=(pl.col("width").cast(pl.Float64) * pl.col("height")).sqrt(),
        center_x=(pl.col("x1") + pl.col("x2")) / 2 / pl.col("width"),
        center_y=(pl.col("y1") + pl.col("y2")) / 2 / pl.col("height"),
    )


def find_exact_originals(attributes: pl.DataFrame) -> IntArray:
    """Return for each face the row of the largest photo among those with the identical crop."""
    original_row = pl.col("row").sort_by(-pl.col("photo_side"), "row").first().over("crop_hash")
    return attributes.with_row_index("row").select(original_row).to_series().to_numpy().astype(int)


class CopyComparer:
    """Compares faces by their pixels.

    Args:
        read_crops: Picklable, if `map_tasks` uses other processes.
        temporary_file: Caches the signatures and then the crops, for random access.
    """

    def __init__(
        self,
        attributes: pl.DataFrame,
        read_crops: CropReader,
        temporary_file: BinaryIO,
        map_tasks: TaskMapper = map_in_threads,
    ) -> None:
        face_count = len(attributes)
        self._faces = attributes.select("face_id", "shard").with_row_index("row")
        self._candidate_fields = attributes.select(CopyCandidate._fields[1:]).to_numpy()
        self._centers = attributes["center_x", "center_y"].to_numpy()
        self._read_crops = read_crops
        self._map_tasks = map_tasks
        self._cache_file = temporary_file
        signatures_shape = (max(face_count, 1), SIGNATURE_LENGTH)
        self._signatures = np.memmap(temporary_file, np.int8, "w+", shape=signatures_shape)
        self._has_signature = np.zeros(face_count, bool)
        self._crop_offsets = np.zeros(face_count, np.int64)
        self._crop_byte_counts = np.zeros(face_count, np.int32)
        # For each face. Photos that are known to be copies of each other are in one component.
        self._photo_components = attributes["sha256"].rank("dense").to_numpy().astype(int) - 1

    def compare_pairs(self, pairs: IntArray, distances: FloatArray) -> FloatArray:
        """Return `compare_copies` of each pair, with NaN for distinct photos.

        Args:
            pairs: Shape (pair_count, 2).
            distances: Between each pair's embeddings.
        """
        is_candidate = distances < ALWAYS_COMPARED_DISTANCE
        is_candidate[~is_candidate] = self._compare_signatures(pairs[~is_candidate])
        self._cache_crops(np.unique(pairs[is_candidate]))
        candidates = (tuple(map(self._read_candidate, pair)) for pair in pairs[is_candidate])
        batches = self._map_tasks(_compare_candidates, chunked(candidates, PAIRS_PER_TASK))
        results = np.full(len(pairs), np.nan)
        results[is_candidate] = list(flatten(batches))

        # Where two photos are copies, so are their other faces, however poorly those register.
        # Only copies with the same framing count, because a collage holds several photos.
        center_shifts = abs(self._centers[pairs[:, 0]] - self._centers[pairs[:, 1]])
        is_same_position = center_shifts.max(1) < MAX_CENTER_SHIFT
        is_copy = ~np.isnan(results)
        self._merge_photo_components(pairs[is_same_position & is_copy])
        is_same_component = np.equal(*self._photo_components[pairs].T)
        results[~is_copy & is_same_component & is_same_position] = 0
        return results

    def _compare_signatures(self, pairs: IntArray) -> BoolArray:
        rows = np.unique(pairs)
        tasks = self._split_into_tasks(rows[~self._has_signature[rows]])
        for task_rows, signatures in self._map_tasks(
            partial(_compute_face_signatures, self._read_crops), tasks
        ):
            self._signatures[task_rows] = signatures
        self._has_signature[rows] = True
        is_similar = np.empty(len(pairs), bool)
        for batch in split_into_slices(len(pairs), FACES_PER_TASK):
            cosines = compute_signature_cosines(*self._signatures[pairs[batch].T])
            is_similar[batch] = cosines > MIN_SIGNATURE_COSINE
        return is_similar

    def _cache_crops(self, rows: IntArray) -> None:
        tasks = self._split_into_tasks(rows[self._crop_byte_counts[rows] == 0])
        self._cache_file.seek(0, os.SEEK_END)
        for crops in self._map_tasks(partial(_load_crops, self._read_crops), tasks):
            for row, encoded_crop in crops.iter_rows():
                self._crop_offsets[row] = self._cache_file.tell()
                self._crop_byte_counts[row] = self._cache_file.write(encoded_crop)
        self._cache_file.flush()

    def _split_into_tasks(self, rows: IntArray) -> Iterator[pl.DataFrame]:
        for _, faces in self._faces[rows].group_by("shard", maintain_order=True):
            yield from faces.iter_slices(FACES_PER_TASK)

    def _read_candidate(self, row: int) -> CopyCandidate:
        descriptor = self._cache_file.fileno()
        encoded_crop = os.pread(descriptor, self._crop_byte_counts[row], self._crop_offsets[row])
        return CopyCandidate(encoded_crop, *self._candidate_fields[row].tolist())

    def _merge_photo_components(self, copy_pairs: IntArray) -> None:
        first_components, second_components = self._photo_components[copy_pairs].T
        edges = sparse.coo_array(
            (np.ones(len(copy_pairs)), (first_components, second_components)),
            shape=(len(self._faces), len(self._faces)),
        )
        _, merged_components = connected_components(edges, directed=False)
        self._photo_components = merged_components[self._photo_components]


def _load_crops(read_crops: CropReader, faces: pl.DataFrame) -> pl.DataFrame:
    """Return `row` and `jpeg` for faces of one shard."""
    crops = pl.concat(read_crops(faces["shard"][0], faces["face_id"]))
    return crops.join(faces, "face_id")["row", "jpeg"]


def _compute_face_signatures(
    read_crops: CropReader, faces: pl.DataFrame
) -> tuple[IntArray, IntArray]:
    crops = _load_crops(read_crops, faces)
    batches = (
        compute_signatures(batch["jpeg"]) for batch in crops.iter_slices(SIGNATURE_BATCH_SIZE)
    )
    return crops["row"].to_numpy(), np.concatenate(list(batches))


def _compare_candidates(pairs: list[tuple[CopyCandidate, ...]]) -> list[float]:
    results = (compare_copies(*pair) for pair in pairs)
    return [np.nan if result is None else result for result in results]
