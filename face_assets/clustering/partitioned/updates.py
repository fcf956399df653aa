"""Which faces to cluster again after a small change of a partitioned collection.

The clusters that a new face resembles move to new buckets with it. The steps then run on the new
buckets, and on a sample of the others, from which they calibrate.
"""

from typing import NamedTuple

import faiss
import numpy as np

from face_assets.clustering.clusters import NO_CLUSTER, renumber_clusters, scatter_add_rows
from face_assets.clustering.embedding_dataset import EmbeddingDataset
from face_assets.clustering.partitioned.buckets import NO_BUCKET, assign_buckets
from face_assets.clustering.partitioned.canopies import Canopies
from face_assets.clustering.partitioned.canopy_pass import (
    LINK_DTYPE,
    compute_link_scores,
    label_components,
)
from face_assets.clustering.partitioned.workspace import Workspace
from face_assets.utils.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    l2_normalize,
    split_into_slices,
)
from face_assets.utils.threads import map_in_threads

NEIGHBOR_COUNT = 3  # clusters, and as many new faces, for each new face
MIN_LINK_SCORE = -2.0
CALIBRATION_FACE_COUNT = 16_384
QUERY_BATCH_SIZE = 1024
CENTROID_BYTES_PER_VALUE = 8  # a float32 sum and its normalized copy


class BucketSelection(NamedTuple):
    bucket_indices: IntArray  # NO_BUCKET for a face that keeps its result, shape (face_count,)
    sampling_fraction: float  # of the collection's clusters

    @property
    def is_selected(self) -> BoolArray:
        return self.bucket_indices != NO_BUCKET


def select_buckets(
    bucket_indices: IntArray, cluster_indices: IntArray, is_changed: BoolArray
) -> BucketSelection:
    """Select each bucket with a changed face, and the first buckets, which are a random sample.

    Args:
        cluster_indices: `NO_CLUSTER` for a new face.
    """
    last_sampled = np.bincount(bucket_indices).cumsum().searchsorted(CALIBRATION_FACE_COUNT)
    is_bucket_selected = np.arange(bucket_indices.max() + 1) <= last_sampled
    is_bucket_selected[bucket_indices[is_changed]] = True
    is_selected = is_bucket_selected[bucket_indices]
    has_cluster = cluster_indices != NO_CLUSTER
    selected_count, cluster_count = (
        max(int(np.count_nonzero(np.bincount(cluster_indices[mask]))), 1)
        for mask in (has_cluster & is_selected, has_cluster)
    )
    selected_buckets = np.where(is_selected, bucket_indices, NO_BUCKET)
    return BucketSelection(selected_buckets, selected_count / cluster_count)


def assign_new_buckets(
    dataset: EmbeddingDataset, cluster_indices: IntArray, impostor_std: float, workspace: Workspace
) -> IntArray:
    """Return a bucket for each new face and for the clusters that it resembles, or `NO_BUCKET`.

    Args:
        dataset: Centered embeddings.
        cluster_indices: The previous clusters, and `NO_CLUSTER` for a new face.
    """
    is_new = cluster_indices == NO_CLUSTER
    bucket_indices = np.full(len(dataset), NO_BUCKET, np.int32)
    if not is_new.any():
        return bucket_indices
    queries = dataset.select_faces(is_new).load_embeddings()
    # The nodes of the graph are the new faces, and then the previous clusters.
    nodes = np.empty(len(dataset), np.int32)
    nodes[is_new] = np.arange(len(queries))
    nodes[~is_new] = len(queries) + renumber_clusters(cluster_indices[~is_new])
    sizes = np.bincount(nodes)

    searches = [_search_exactly(queries, queries, NEIGHBOR_COUNT + 1)]
    centroid_bytes = CENTROID_BYTES_PER_VALUE * dataset.embedding_dim
    range_size = max(workspace.task_memory_limit // centroid_bytes, len(sizes) // 100, 1)
    for start in range(len(queries), len(sizes), range_size):
        is_in_range = (nodes >= start) & (nodes < start + range_size)
        centroids = _compute_centroids(
            dataset.select_faces(is_in_range), nodes[is_in_range] - start
        )
        cosines, neighbors = _search_exactly(queries, centroids, NEIGHBOR_COUNT)
        searches.append((cosines, start + neighbors))
        workspace.on_task_done()

    cosines, neighbors = map(np.hstack, zip(*searches, strict=True))
    scores = compute_link_scores(cosines, sizes[neighbors] / len(dataset), impostor_std)
    is_link = scores > MIN_LINK_SCORE
    components = label_components(len(sizes), is_link.nonzero()[0], neighbors[is_link])
    is_moved = np.isin(components, components[: len(queries)])[nodes]
    canopies = Canopies(components[nodes[is_moved]], np.empty(0, LINK_DTYPE))
    bucket_indices[is_moved] = assign_buckets(canopies)
    return bucket_indices


def _compute_centroids(dataset: EmbeddingDataset, cluster_indices: IntArray) -> FloatArray:
    sums = np.zeros((cluster_indices.max() + 1, dataset.embedding_dim), np.float32)
    for rows, block in dataset.iterate_blocks():
        scatter_add_rows(sums, cluster_indices[rows], block)
    return l2_normalize(sums)


def _search_exactly(
    queries: FloatArray, embeddings: FloatArray, neighbor_count: int
) -> tuple[FloatArray, IntArray]:
    neighbor_count = min(neighbor_count, len(embeddings))
    results = map_in_threads(
        lambda rows: faiss.knn(
            queries[rows], embeddings, neighbor_count, faiss.METRIC_INNER_PRODUCT
        ),
        split_into_slices(len(queries), QUERY_BATCH_SIZE),
    )
    cosines, neighbors = map(np.concatenate, zip(*results, strict=True))
    return cosines, neighbors
