"""Each label's core: the nodes that certainly show its person, and their centroid."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from face_assets.clustering.clusters import Clusters, summarize_clusters
from face_assets.clustering.neighbor_index import NeighborIndex
from face_assets.label_cleaning.nodes import NodeSet
from face_assets.utils.arrays import BoolArray, FloatArray, IntArray

NEAREST_CENTROID_COUNT = 10  # per face


@dataclass(frozen=True)
class LabelCores:
    """Nodes whose label indices have no gaps, and whose every label has at least one core node."""

    nodes: NodeSet
    is_core: BoolArray  # shape (node_count,)

    @property
    def label_count(self) -> int:
        return len(self.clusters)

    @cached_property
    def clusters(self) -> Clusters:
        """The cores as clusters, one per label, with their sizes and centroids."""
        core_nodes = self.nodes.select_nodes(self.is_core)
        return summarize_clusters(core_nodes.dataset, core_nodes.label_indices)

    @cached_property
    def nearest_centroids(self) -> tuple[FloatArray, IntArray]:
        """The cosines and label indices of the nearest cores, for every face of the collection.

        Both have shape (face_count, NEAREST_CENTROID_COUNT), nearest first, padded with -1.
        """
        embeddings = self.nodes.collection.embeddings
        no_excluded_rows = np.full(len(embeddings), -1)
        index = NeighborIndex(self.clusters.centroids)
        return index.find_neighbors(embeddings, NEAREST_CENTROID_COUNT, no_excluded_rows)

    def compute_centroid_cosines(self, nodes: NodeSet, is_core: BoolArray) -> FloatArray:
        """Return each node's cosine to its label's centroid.

        A core node is left out of that centroid, unless it is the whole core.
        """
        is_left_out = is_core & (self.clusters.sizes[nodes.label_indices] > 1)
        return self.clusters.compute_centroid_cosines(
            nodes.dataset, nodes.label_indices, is_left_out
        )
