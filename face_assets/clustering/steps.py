"""Steps 6 and 7 on a whole collection: remove duplicates and merge, then prune."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from face_assets.clustering.calibration import CHANGE_PENALTY
from face_assets.clustering.clusters import NO_CLUSTER
from face_assets.clustering.duplicates import (
    MAX_COPY_DISTANCE,
    ClosePairs,
    CopyVerifier,
    find_close_pairs,
    find_originals,
    resolve_original_rows,
)
from face_assets.clustering.embedding_dataset import EmbeddingDataset
from face_assets.clustering.impostors import ImpostorStatistics
from face_assets.clustering.partitioned import tasks
from face_assets.clustering.partitioned.buckets import assign_buckets
from face_assets.clustering.partitioned.canopies import find_canopies
from face_assets.clustering.partitioned.partitions import (
    Partitions,
    SinglePartition,
    needs_partitions,
    open_partitions,
)
from face_assets.clustering.partitioned.workspace import Workspace
from face_assets.clustering.passes import ClusteringPass
from face_assets.clustering.search import SearchResult, resolve_search_thresholds, search_shard
from face_assets.clustering.tracks import FaceLinks
from face_assets.config import ClusteringSettings
from face_assets.utils.arrays import BoolArray, FloatArray, IntArray

# A collection up to this size is searched again as one shard, since among so few faces the shard
# boundaries would affect the result.
MAX_SINGLE_SHARD_FACES = 4096


class PassScope(NamedTuple):
    """Which part of a step a `ClusteringPass` describes. Each partition has its own passes."""

    pass_index: int
    rows: IntArray  # of the collection's faces that the pass's arrays describe


PassCallback = Callable[[ClusteringPass, PassScope], None]


@dataclass(frozen=True)
class ClusterAssignments:
    """The first three arrays have shape (face_count,)."""

    cluster_indices: IntArray  # NO_CLUSTER for a duplicate, and for a face that prune deleted
    original_rows: IntArray  # the face's own row, unless it is a duplicate
    confidence: FloatArray
    cluster_buckets: IntArray | None = None  # each cluster's bucket, in a partitioned collection

    @property
    def is_original(self) -> BoolArray:
        return self.original_rows == np.arange(len(self.original_rows))

    @property
    def inherited_cluster_indices(self) -> IntArray:
        """The cluster indices, with each duplicate in the cluster of its original."""
        return self.cluster_indices[self.original_rows]


def run_merge_step(
    dataset: EmbeddingDataset,
    search_result: SearchResult,
    impostors: ImpostorStatistics,
    settings: ClusteringSettings,
    *,
    on_pass: PassCallback | None = None,
    previous_round: ClusterAssignments | None = None,
    copy_verifier: CopyVerifier | None = None,
    links: FaceLinks | None = None,
    workspace: Workspace | None = None,
    bucket_indices: IntArray | None = None,
) -> ClusterAssignments:
    """Find the duplicates across all shards, then merge the clusters of the other faces (step 6).

    Args:
        dataset: Uncentered embeddings.
        previous_round: That round's merge. Its duplicates are kept and its clusters are the
            starting point, so `search_result` only assigns its singletons.
        copy_verifier: Decides on duplicates, in place of the micro threshold.
        links: Duplicates and initial clusters that are known from video tracks.
        workspace: Without one, even a large collection is clustered in memory.
        bucket_indices: Each face's bucket, if known. A face with `NO_BUCKET` gets no cluster.
    """
    face_count = len(dataset)
    if face_count <= MAX_SINGLE_SHARD_FACES:
        search_result = search_shard(dataset, impostors, settings.search)
    initial_clusters = leader_rows = search_result.leader_rows
    if previous_round:
        previous_clusters = previous_round.inherited_cluster_indices
        initial_clusters = tasks.assign_singletons(previous_clusters, leader_rows)
        known_rows = previous_round.original_rows
    elif copy_verifier:
        known_rows = copy_verifier.exact_original_rows
    else:
        known_rows = np.where(search_result.is_duplicate, leader_rows, np.arange(face_count))
    if links:
        initial_clusters = links.add_clusters(initial_clusters)
        known_rows = links.add_duplicates(known_rows)

    centered = dataset.apply_transform(impostors.center_embeddings)
    if bucket_indices is None and workspace and needs_partitions(dataset, workspace):
        canopies = find_canopies(centered, workspace)
        bucket_indices = assign_buckets(canopies, initial_clusters)
        del canopies

    with open_partitions(centered, bucket_indices, workspace) as partitions:
        if previous_round:
            original_rows = resolve_original_rows(known_rows)
        else:
            micro_threshold = resolve_search_thresholds(impostors, settings.search).micro_threshold
            max_distance = MAX_COPY_DISTANCE if copy_verifier else micro_threshold
            find_pairs = partial(_find_close_pairs, partitions)
            original_rows = find_originals(
                find_pairs, dataset.quality, known_rows, max_distance, copy_verifier
            )
        del known_rows
        merged = ClusterAssignments(
            np.full(face_count, NO_CLUSTER), original_rows, np.ones(face_count, np.float32)
        )
        change_penalty = CHANGE_PENALTY if previous_round else 0
        merge_partition = partial(tasks.merge_partition, impostors, settings, change_penalty)
        cluster_count = 0
        for rows, (cluster_indices, passes) in partitions.map_datasets(
            merge_partition, merged.is_original, initial_clusters
        ):
            merged.cluster_indices[rows] = cluster_count + cluster_indices
            cluster_count += cluster_indices.max() + 1
            _report_passes(passes, rows, on_pass)

    if bucket_indices is None:
        return merged
    cluster_buckets = np.empty(cluster_count, np.int32)
    has_cluster = merged.cluster_indices != NO_CLUSTER
    cluster_buckets[merged.cluster_indices[has_cluster]] = bucket_indices[has_cluster]
    return replace(merged, cluster_buckets=cluster_buckets)


def run_prune_step(
    dataset: EmbeddingDataset,
    merged: ClusterAssignments,
    impostors: ImpostorStatistics,
    settings: ClusteringSettings,
    *,
    on_pass: PassCallback | None = None,
    previous_round: ClusterAssignments | None = None,
    workspace: Workspace | None = None,
) -> ClusterAssignments:
    """Delete the ambiguous clusters of `merged`, and compute each face's confidence (step 7).

    Args:
        dataset: Uncentered embeddings.
        previous_round: That round's prune, whose decisions are favored.
    """
    was_deleted = None
    if previous_round:
        was_deleted = previous_round.inherited_cluster_indices == NO_CLUSTER
    bucket_indices = None
    if merged.cluster_buckets is not None:
        bucket_indices = merged.cluster_buckets[merged.inherited_cluster_indices]

    cluster_indices = merged.cluster_indices.copy()
    confidence = merged.confidence.copy()
    prune_partition = partial(tasks.prune_partition, impostors, settings)
    centered = dataset.apply_transform(impostors.center_embeddings)
    with open_partitions(centered, bucket_indices, workspace) as partitions:
        for rows, pruned in partitions.map_datasets(
            prune_partition, merged.is_original, merged.cluster_indices, was_deleted
        ):
            cluster_indices[rows] = pruned.cluster_indices
            confidence[rows] = pruned.confidence
            _report_passes(pruned.passes, rows, on_pass)
    return ClusterAssignments(cluster_indices, merged.original_rows, confidence)


def _find_close_pairs(
    partitions: Partitions | SinglePartition,
    mask: BoolArray,
    max_distance: float,
    scan_count: int,
) -> ClosePairs:
    find_pairs = partial(find_close_pairs, max_distance=max_distance, scan_count=scan_count)
    results = partitions.map_datasets(find_pairs, mask)
    parts = [pairs._replace(rows=rows[pairs.rows]) for rows, pairs in results]
    return ClosePairs._make(map(np.concatenate, zip(*parts, strict=True)))


def _report_passes(
    passes: list[ClusteringPass], rows: IntArray, on_pass: PassCallback | None
) -> None:
    for pass_index, clustering_pass in enumerate(passes):
        if on_pass:
            on_pass(clustering_pass, PassScope(pass_index, rows))
