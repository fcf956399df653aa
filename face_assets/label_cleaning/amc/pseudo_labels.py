"""The target domain's pseudo-labels, and the choice of their threshold λ."""

import numpy as np

from face_assets.label_cleaning.features import (
    GENUINE_COSINE,
    IMPOSTOR_CEILING,
    MIN_EXPECTED_COSINE,
)
from face_assets.label_cleaning.nodes import NodeSet, find_connected_components
from face_assets.utils.arrays import BoolArray

# λ in impostor standard deviations. The paper's cosine of 0.6 is specific to its ResNet-100.
LINK_THRESHOLD_GRID = np.arange(MIN_EXPECTED_COSINE, GENUINE_COSINE, 0.25)
DEFAULT_LINK_THRESHOLD = IMPOSTOR_CEILING  # for a source with too little noise to choose on


def compute_pseudo_labels(nodes: NodeSet, link_cosine: float) -> BoolArray:
    """Return the mask of pseudo-signal, shape (node_count,).

    Within each label, link the neighbors whose cosine is above λ = `link_cosine`. The largest
    connected component is signal, and the rest is noise.
    """
    cosines, neighbor_nodes = nodes.neighbors
    components = find_connected_components(neighbor_nodes, cosines > link_cosine)
    component_sizes = np.bincount(components)[components]
    nodes_by_size = np.lexsort((components, -component_sizes, nodes.label_indices))
    largest_components = components[nodes_by_size[nodes.label_starts]]
    return components == largest_components.repeat(nodes.label_sizes)


def tune_link_threshold(nodes: NodeSet, is_signal: BoolArray) -> float:
    """Return the λ of LINK_THRESHOLD_GRID whose pseudo-labels differ least from `is_signal`."""
    error_counts = [
        (compute_pseudo_labels(nodes, link_cosine) != is_signal).sum()
        for link_cosine in LINK_THRESHOLD_GRID * nodes.collection.impostor_std
    ]
    return float(LINK_THRESHOLD_GRID[np.argmin(error_counts)])
