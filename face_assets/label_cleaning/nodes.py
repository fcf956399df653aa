"""Nodes, which are (face, label) pairs, and each node's nearest neighbors within its label."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from face_assets.clustering.embedding_dataset import EmbeddingDataset
from face_assets.clustering.neighbor_index import MISSING_COSINE, NeighborIndex
from face_assets.label_cleaning.collection import FaceCollection
from face_assets.utils.arrays import BoolArray, FloatArray, IntArray, split_into_slices
from face_assets.utils.group_by import factorize_keys, find_first_rows

NEIGHBOR_COUNT = 16  # per node
MAX_DENSE_LABEL_SIZE = 512  # nodes: a larger label gets an index instead of a full cosine matrix
DENSE_BATCH_NODE_COUNT = 16 * MAX_DENSE_LABEL_SIZE  # bounds a batch's cosine matrices to 16 MiB


@dataclass(frozen=True)
class NodeSet:
    """Pairs of a face and a label, sorted by label. One face may be a node of several labels.

    In an unlabeled collection, the clusters serve as labels.
    """

    collection: FaceCollection
    face_indices: IntArray  # shape (node_count,)
    label_indices: IntArray  # shape (node_count,)

    def __len__(self) -> int:
        return len(self.face_indices)

    @cached_property
    def label_offsets(self) -> IntArray:
        """The first node of each label that has any, followed by the node count."""
        return np.append(find_first_rows(self.label_indices), len(self))

    @property
    def label_starts(self) -> IntArray:
        return self.label_offsets[:-1]

    @property
    def label_sizes(self) -> IntArray:
        return np.diff(self.label_offsets)

    @property
    def cluster_indices(self) -> IntArray:
        return self.collection.cluster_indices[self.face_indices]

    @property
    def photo_indices(self) -> IntArray:
        return self.collection.photo_indices[self.face_indices]

    @property
    def dataset(self) -> EmbeddingDataset:
        """The nodes' embeddings, gathered one block at a time."""

        def read_blocks() -> Iterator[FloatArray]:
            for rows in split_into_slices(len(self)):
                yield self.collection.embeddings[self.face_indices[rows]]

        embedding_dim = self.collection.embeddings.shape[1]
        quality = self.collection.quality[self.face_indices]
        return EmbeddingDataset(read_blocks, embedding_dim, self.photo_indices, quality)

    @cached_property
    def neighbors(self) -> tuple[FloatArray, IntArray]:
        """The cosines and node indices of each node's nearest neighbors within its label.

        Both have shape (node_count, NEIGHBOR_COUNT), nearest first. In a small label, the padding
        is the node itself with MISSING_COSINE.
        """
        cosines = np.full((len(self), NEIGHBOR_COUNT), MISSING_COSINE, np.float32)
        neighbor_nodes = np.arange(len(self))[:, None].repeat(NEIGHBOR_COUNT, axis=1)
        label_sizes = self.label_sizes
        for label_size in np.unique(label_sizes[label_sizes > 1]):
            label_nodes = self.label_starts[label_sizes == label_size, None] + np.arange(label_size)
            neighbor_count = min(NEIGHBOR_COUNT, label_size - 1)
            is_dense = label_size <= MAX_DENSE_LABEL_SIZE
            batch_size = DENSE_BATCH_NODE_COUNT // label_size if is_dense else 1
            for batch in split_into_slices(len(label_nodes), batch_size):
                batch_nodes = label_nodes[batch]
                embeddings = self.collection.embeddings[self.face_indices[batch_nodes]]
                batch_cosines, local_rows = _find_neighbors(embeddings, neighbor_count)
                cosines[batch_nodes, :neighbor_count] = batch_cosines
                neighbor_nodes[batch_nodes, :neighbor_count] = local_rows + batch_nodes[:, :1, None]
        return cosines, neighbor_nodes

    def select_nodes(self, mask: BoolArray) -> "NodeSet":
        return NodeSet(self.collection, self.face_indices[mask], self.label_indices[mask])


def build_nodes(
    collection: FaceCollection, face_indices: IntArray, label_indices: IntArray
) -> tuple[NodeSet, IntArray]:
    """Return one node per distinct (face, label) pair, and the node index of each given pair."""
    node_indices = factorize_keys(label_indices, face_indices)
    distinct_pairs = find_first_rows(node_indices)
    nodes = NodeSet(collection, face_indices[distinct_pairs], label_indices[distinct_pairs])
    return nodes, node_indices


def find_connected_components(neighbor_rows: IntArray, is_linked: BoolArray) -> IntArray:
    """Return each row's component in the undirected graph of the links that `is_linked` selects.

    Both arguments have shape (row_count, neighbor_count).
    """
    row_count = len(neighbor_rows)
    rows, ranks = np.nonzero(is_linked)
    links = (rows, neighbor_rows[rows, ranks])
    adjacency = sparse.csr_array((np.ones(len(rows), bool), links), (row_count, row_count))
    return connected_components(adjacency, directed=False)[1]


def _find_neighbors(embeddings: FloatArray, neighbor_count: int) -> tuple[FloatArray, IntArray]:
    """Search within each label of `embeddings`, shape (label_count, label_size, embedding_dim)."""
    own_rows = np.arange(embeddings.shape[1])
    if len(own_rows) > MAX_DENSE_LABEL_SIZE:
        [label_embeddings] = embeddings
        index = NeighborIndex(label_embeddings)
        cosines, rows = index.find_neighbors(label_embeddings, neighbor_count, own_rows)
        return cosines[None], rows[None]
    cosines = embeddings @ embeddings.transpose(0, 2, 1)
    cosines[:, own_rows, own_rows] = -np.inf
    rows = np.argsort(-cosines, axis=2, kind="stable")[..., :neighbor_count]
    return np.take_along_axis(cosines, rows, axis=2), rows
