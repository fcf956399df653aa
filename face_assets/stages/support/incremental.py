"""Reusing the previous output of merge or prune, for the faces that a small change cannot affect.

Only a partitioned collection is updated. A smaller one is clustered again as a whole, so that its
result does not depend on its history.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from face_assets.clustering.clusters import NO_CLUSTER, renumber_clusters
from face_assets.clustering.duplicates import resolve_original_rows
from face_assets.clustering.embedding_dataset import EmbeddingDataset, hash_embeddings
from face_assets.clustering.partitioned.buckets import NO_BUCKET
from face_assets.clustering.partitioned.updates import (
    BucketSelection,
    assign_new_buckets,
    select_buckets,
)
from face_assets.clustering.partitioned.workspace import Workspace
from face_assets.clustering.steps import ClusterAssignments
from face_assets.execution.task import Task
from face_assets.stages.support.embedding_output import EmbeddedFaces
from face_assets.stages.support.pass_recorder import PassRecorder
from face_assets.stages.support.previous_state import STATE_FILE_NAME, PreviousState, write_state
from face_assets.storage.tables import read_table
from face_assets.utils.arrays import BoolArray, IntArray
from face_assets.utils.threads import map_in_threads

# Beyond either limit, the whole collection is clustered again.
MAX_CHANGED_FRACTION = 0.05  # of the faces, in all updates since it last was
MAX_NEW_FACE_COUNT = 20_000  # in one update, which compares each with every cluster


def merge_incrementally(
    task: Task,
    embedded: EmbeddedFaces,
    previous_round: ClusterAssignments | None,
    workspace: Workspace,
    run_step: Callable[..., ClusterAssignments],
    recorder: PassRecorder,
) -> ClusterAssignments:
    """Merge the buckets that have changed, or all. `run_step` is a partial `run_merge_step`."""
    dataset = embedded.dataset
    fingerprints = _compute_merge_fingerprints(dataset, previous_round)
    previous = PreviousState.load_state(task.previous_directory, embedded.face_ids, fingerprints)
    if (
        previous
        and previous.count_changes() <= MAX_CHANGED_FRACTION * len(dataset)
        and previous.is_changed.sum() <= MAX_NEW_FACE_COUNT
    ):
        change_count = previous.count_changes()
        buckets, is_moved = _update_buckets(embedded, previous, workspace)
        selection = select_buckets(buckets, previous.get_column("cluster", NO_CLUSTER), is_moved)
        recorder.copy_passes(previous.directory, previous.find_reused_rows(selection.is_selected))
        sample = replace(dataset, sampling_fraction=selection.sampling_fraction)
        updated = run_step(sample, bucket_indices=selection.bucket_indices)
        merged = _combine_merges(previous, updated, selection.is_selected, buckets)
    else:
        change_count = 0
        merged = run_step(dataset)
    write_state(task.output_directory, embedded.face_ids, fingerprints, merged, change_count)
    return merged


def prune_incrementally(
    task: Task,
    embedded: EmbeddedFaces,
    merge_directory: Path,
    merged: ClusterAssignments,
    previous_round: ClusterAssignments | None,
    run_step: Callable[..., ClusterAssignments],
    recorder: PassRecorder,
) -> ClusterAssignments:
    """Prune what the merge has changed, or all. `run_step` is a partial `run_prune_step`."""
    merge_state = read_table(merge_directory / STATE_FILE_NAME)
    buckets = merge_state["bucket"].to_numpy()
    fingerprints = _compute_prune_fingerprints(merge_state, previous_round)
    is_updated = merge_state["change_count"][0] > 0
    previous_directory = task.previous_directory if is_updated else None
    previous = PreviousState.load_state(previous_directory, embedded.face_ids, fingerprints)

    selection = BucketSelection(buckets, 1.0)
    if previous:
        selection = select_buckets(buckets, merged.cluster_indices, previous.is_changed)
        recorder.copy_passes(previous.directory, previous.find_reused_rows(selection.is_selected))
    cluster_buckets = np.empty(merged.cluster_indices.max() + 1, np.int32)
    cluster_buckets[merged.inherited_cluster_indices] = selection.bucket_indices
    sample = replace(embedded.dataset, sampling_fraction=selection.sampling_fraction)
    pruned = run_step(sample, replace(merged, cluster_buckets=cluster_buckets))
    if previous:
        is_reused = ~selection.is_selected
        was_deleted = previous.get_column("cluster", 0) == NO_CLUSTER
        pruned.cluster_indices[is_reused & was_deleted] = NO_CLUSTER
        pruned.confidence[is_reused] = previous.get_column("confidence", 0)[is_reused]
    write_state(task.output_directory, embedded.face_ids, fingerprints, pruned)
    return pruned


def _compute_merge_fingerprints(
    dataset: EmbeddingDataset, previous_round: ClusterAssignments | None
) -> IntArray:
    """Hash each face's embedding and quality, and its original in the previous round."""
    blocks = (block for _, block in dataset.iterate_blocks())
    hashes = np.concatenate(list(map_in_threads(hash_embeddings, blocks)))
    if previous_round:
        hashes = hashes + 2 * hashes[previous_round.original_rows]
    return hashes + dataset.quality.astype(np.float32).view(np.uint32)


def _compute_prune_fingerprints(
    merge_state: pl.DataFrame, previous_round: ClusterAssignments | None
) -> IntArray:
    """Hash each face's whole cluster, its bucket, and the previous round's decision on it."""
    cluster_indices = merge_state["cluster"].to_numpy()
    face_hashes = merge_state["fingerprint"].to_numpy()
    cluster_hashes = np.zeros(cluster_indices.max() + 1, np.uint64)
    np.add.at(cluster_hashes, cluster_indices, face_hashes[merge_state["original_row"].to_numpy()])
    hashes = cluster_hashes[cluster_indices] + 2 * merge_state["bucket"].cast(pl.UInt64).to_numpy()
    if previous_round:
        hashes += previous_round.inherited_cluster_indices == NO_CLUSTER
    return hashes


def _update_buckets(
    embedded: EmbeddedFaces, previous: PreviousState, workspace: Workspace
) -> tuple[IntArray, BoolArray]:
    """Return each face's bucket, and whether that has a new index."""
    previous_clusters = previous.get_column("cluster", NO_CLUSTER)
    buckets = previous.get_column("bucket", NO_BUCKET)
    # A bucket that lost a face gets a new index, as does each new bucket.
    removed_buckets = previous.removed_faces["bucket"].unique().sort().to_numpy()
    first_index = max(buckets.max(), removed_buckets.max(initial=0)) + 1
    has_lost_face = np.isin(buckets, removed_buckets)
    buckets[has_lost_face] = first_index + removed_buckets.searchsorted(buckets[has_lost_face])
    centered = embedded.dataset.apply_transform(embedded.impostors.center_embeddings)
    impostor_std = embedded.impostors.cosine_std
    new_buckets = assign_new_buckets(centered, previous_clusters, impostor_std, workspace)
    is_moved = new_buckets != NO_BUCKET
    buckets[is_moved] = first_index + len(removed_buckets) + new_buckets[is_moved]

    return buckets, buckets >= first_index


def _combine_merges(
    previous: PreviousState, updated: ClusterAssignments, is_selected: BoolArray, buckets: IntArray
) -> ClusterAssignments:
    """Return the selected faces of `updated`, and the others as they were."""
    previous_clusters = previous.get_column("cluster", NO_CLUSTER)
    previous_originals = previous.present_rows[previous.get_column("original_row", 0)]
    original_rows = np.where(is_selected, updated.original_rows, previous_originals)
    original_rows = resolve_original_rows(original_rows)
    is_original = original_rows == np.arange(len(buckets))
    new_clusters = previous_clusters.max() + 1 + updated.cluster_indices
    cluster_indices = np.full(len(buckets), NO_CLUSTER)
    cluster_indices[is_original] = renumber_clusters(
        np.where(is_selected, new_clusters, previous_clusters)[is_original]
    )
    cluster_buckets = np.empty(cluster_indices.max() + 1, np.int32)
    cluster_buckets[cluster_indices[is_original]] = buckets[is_original]
    return ClusterAssignments(cluster_indices, original_rows, updated.confidence, cluster_buckets)
