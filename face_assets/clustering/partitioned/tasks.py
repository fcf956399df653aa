"""What a task does with one partition, or with the whole of a small collection.

Each function receives centered embeddings in memory, without duplicates.
"""

import numpy as np

from face_assets.clustering.clusters import NO_CLUSTER
from face_assets.clustering.embedding_dataset import EmbeddingDataset
from face_assets.clustering.impostors import ImpostorStatistics
from face_assets.clustering.leader_clustering import assign_leaders
from face_assets.clustering.merge import merge_clusters
from face_assets.clustering.neighbor_index import split_rows_by_key
from face_assets.clustering.passes import ClusteringPass
from face_assets.clustering.prune import PruneResult, prune_clusters
from face_assets.clustering.search import resolve_search_thresholds
from face_assets.config import ClusteringSettings
from face_assets.utils.arrays import BoolArray, IntArray


def merge_partition(
    impostors: ImpostorStatistics,
    settings: ClusteringSettings,
    change_penalty: float,
    dataset: EmbeddingDataset,
    initial_clusters: IntArray,
) -> tuple[IntArray, list[ClusteringPass]]:
    """Return the merged cluster indices, and the passes."""
    _, cluster_indices = np.unique(initial_clusters, return_inverse=True)
    if dataset.bucket_indices is not None:
        # After an update, an initial cluster can extend over several buckets.
        cluster_keys = dataset.bucket_indices.astype(int) * len(dataset) + cluster_indices
        _, cluster_indices = np.unique(cluster_keys, return_inverse=True)
        leader_rows = _search_buckets(dataset, dataset.bucket_indices, impostors, settings)
        searched_clusters = assign_singletons(cluster_indices, leader_rows)
        _, cluster_indices = np.unique(searched_clusters, return_inverse=True)

    passes = list(
        merge_clusters(dataset, cluster_indices, impostors.cosine_std, settings, change_penalty)
    )
    return (passes[-1].clusters_after if passes else cluster_indices), passes


def prune_partition(
    impostors: ImpostorStatistics,
    settings: ClusteringSettings,
    dataset: EmbeddingDataset,
    merged_clusters: IntArray,
    was_deleted: BoolArray | None,
) -> PruneResult:
    """The result's `cluster_indices` are those of `merged_clusters`; its passes' are local."""
    clusters, local_indices = np.unique(merged_clusters, return_inverse=True)
    pruned = prune_clusters(dataset, local_indices, impostors.cosine_std, settings, was_deleted)
    is_kept = pruned.cluster_indices != NO_CLUSTER
    return pruned._replace(
        cluster_indices=np.where(is_kept, clusters[pruned.cluster_indices], NO_CLUSTER)
    )


def assign_singletons(cluster_indices: IntArray, leader_rows: IntArray) -> IntArray:
    """Return `cluster_indices`, with each face that is alone in the cluster of its leader."""
    is_singleton = np.bincount(cluster_indices)[cluster_indices] == 1
    return np.where(is_singleton, cluster_indices[leader_rows], cluster_indices)


def _search_buckets(
    dataset: EmbeddingDataset,
    bucket_indices: IntArray,
    impostors: ImpostorStatistics,
    settings: ClusteringSettings,
) -> IntArray:
    """Run step 5 on each bucket, which unlike a shard holds all faces of its people."""
    min_cosine = 1 - max(resolve_search_thresholds(impostors, settings.search))
    embeddings = dataset.load_embeddings()
    leader_rows = np.empty(len(dataset), int)
    for rows in split_rows_by_key(bucket_indices).values():
        best_first = rows[np.lexsort((embeddings[rows, 0], -dataset.quality[rows]))]
        leader_rows[best_first] = best_first[assign_leaders(embeddings[best_first], min_cosine)[0]]
    return leader_rows
