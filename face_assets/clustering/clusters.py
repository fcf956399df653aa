"""A partition of faces into clusters, summarized by each cluster's size and centroid."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from face_assets.clustering.embedding_dataset import EmbeddingDataset
from face_assets.utils.arrays import (
    MIN_NORM,
    BoolArray,
    FloatArray,
    IntArray,
    compute_row_dot_products,
)

NO_CLUSTER = -1
MIN_SQUARED_NORM = 1e-6  # avoids dividing by zero when a cluster's only face is left out


@dataclass(frozen=True)
class Clusters:
    """The clusters of `dataset`, numbered from 0 without gaps.

    Attributes:
        cluster_indices: Shape (face_count,).
        sizes: Numbers of faces, shape (cluster_count,).
        centroids: The L2-normalized sums of the embeddings, shape (cluster_count, embedding_dim).
        sum_norms: The norms of those sums, shape (cluster_count,).
    """

    dataset: EmbeddingDataset
    cluster_indices: IntArray
    sizes: IntArray
    centroids: FloatArray
    sum_norms: FloatArray

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def photo_face_counts(self) -> sparse.csr_array:
        """Faces per cluster and photo, shape (cluster_count, photo_count), for group photos."""
        photo_indices = self.dataset.photo_indices
        is_in_group_photo = np.bincount(photo_indices)[photo_indices] > 1
        ones = np.ones(is_in_group_photo.sum(), np.int32)
        coordinates = (self.cluster_indices[is_in_group_photo], photo_indices[is_in_group_photo])
        return sparse.csr_array((ones, coordinates), shape=(len(self), photo_indices.max() + 1))

    @cached_property
    def size_ranks(self) -> IntArray:
        """0 for the smallest cluster. Centroids break ties, so the files' order has no effect."""
        return np.argsort(np.lexsort((self.centroids[:, 0], self.sizes))).astype(np.int32)

    @cached_property
    def leave_one_out_cosines(self) -> FloatArray:
        return self.compute_leave_one_out_cosines()

    def compute_means(self, cluster_indices: IntArray) -> FloatArray:
        """Return these clusters' mean embeddings, which are not normalized."""
        mean_norms = (self.sum_norms / self.sizes).astype(np.float32)
        return mean_norms[cluster_indices, None] * self.centroids[cluster_indices]

    def average_per_cluster(self, face_values: FloatArray) -> FloatArray:
        return (np.bincount(self.cluster_indices, face_values) / self.sizes).astype(np.float32)

    def compute_leave_one_out_cosines(self) -> FloatArray:
        """Return each face's cosine to the centroid of the other faces in its cluster."""
        is_member = np.ones(len(self.dataset), bool)
        return self.compute_centroid_cosines(self.dataset, self.cluster_indices, is_member)

    def compute_centroid_cosines(
        self, faces: EmbeddingDataset, cluster_indices: IntArray, is_member: BoolArray
    ) -> FloatArray:
        """Return each face's cosine to the centroid of its entry in `cluster_indices`.

        A member x is first left out of the cluster's sum s, and a singleton has cosine 0:

            cos(x, s - x) = (|s| cos(x, s) - 1) / sqrt(|s|^2 - 2 |s| cos(x, s) + 1)
        """
        cosines = np.empty(len(faces), np.float32)
        for rows, block in faces.iterate_blocks():
            cosines[rows] = compute_row_dot_products(block, self.centroids[cluster_indices[rows]])
        sum_norms = self.sum_norms[cluster_indices]
        squared_remainder_norms = sum_norms**2 - 2 * sum_norms * cosines + 1
        remainder_norms = np.sqrt(squared_remainder_norms.clip(MIN_SQUARED_NORM))
        is_singleton = self.sizes[cluster_indices] == 1
        member_cosines = np.where(is_singleton, 0, (sum_norms * cosines - 1) / remainder_norms)
        return np.where(is_member, member_cosines, cosines).clip(-1, 1)

    def sample_signatures(self, draw_count: int, rng: np.random.Generator) -> FloatArray:
        """Return step 6's signatures, shape (cluster_count, draw_count * embedding_dim).

        Each concatenates the embeddings of random faces, which repeat in a small cluster.
        """
        face_count = len(self.dataset)
        shuffled_rows = np.lexsort((rng.random(face_count), self.cluster_indices))
        cluster_starts = np.cumsum(self.sizes) - self.sizes
        draw_offsets = np.arange(draw_count) % self.sizes[:, None]
        drawn_rows = shuffled_rows[cluster_starts[:, None] + draw_offsets]

        is_drawn = np.zeros(face_count, bool)
        is_drawn[drawn_rows] = True
        rows_in_selection = (np.cumsum(is_drawn) - 1)[drawn_rows]
        embeddings = self.dataset.select_faces(is_drawn).load_embeddings()[rows_in_selection]
        return embeddings.reshape(len(self), -1) / np.float32(np.sqrt(draw_count))


def summarize_clusters(dataset: EmbeddingDataset, cluster_indices: IntArray) -> Clusters:
    """Compute the clusters' sizes and centroids, in one pass over `dataset`."""
    sums = np.zeros((cluster_indices.max() + 1, dataset.embedding_dim), np.float32)
    for rows, block in dataset.iterate_blocks():
        scatter_add_rows(sums, cluster_indices[rows], block)
    sum_norms = np.sqrt(compute_row_dot_products(sums, sums)).clip(MIN_NORM)
    sums /= sum_norms[:, None]
    return Clusters(dataset, cluster_indices, np.bincount(cluster_indices), sums, sum_norms)


def renumber_clusters(cluster_indices: IntArray) -> IntArray:
    """Return the same partition, numbered from 0 without gaps and in the same order."""
    is_used = np.bincount(cluster_indices) > 0
    return (np.cumsum(is_used) - 1)[cluster_indices]


def scatter_add_rows(sums: FloatArray, target_rows: IntArray, rows: FloatArray) -> None:
    """Compute `np.add.at(sums, target_rows, rows)` as a sparse matrix product."""
    row_count = len(target_rows)
    if row_count:
        unique_targets, inverse_indices = np.unique(target_rows, return_inverse=True)
        coordinates = (inverse_indices, np.arange(row_count))
        membership = sparse.csr_array((np.ones(row_count, np.float32), coordinates))
        sums[unique_targets] += membership @ rows


def gather_sparse_entries(matrix: sparse.csr_array, rows: IntArray, columns: IntArray) -> IntArray:
    """Return `matrix[rows, columns]` as a dense array of the indices' broadcast shape."""
    rows, columns = np.broadcast_arrays(rows, columns)
    if not matrix.nnz or not rows.size:
        return np.zeros(rows.shape, np.int8)
    matrix.sort_indices()
    return matrix[rows.ravel(), columns.ravel()].reshape(rows.shape)
