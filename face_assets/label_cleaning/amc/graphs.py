"""Each label as a torch-geometric graph, and batches of such graphs for training."""

import numpy as np
import torch

from face_assets.clustering.clusters import renumber_clusters
from face_assets.label_cleaning.amc.domains import MAX_LABEL_COUNT, Domain, sample_label_mask
from face_assets.label_cleaning.amc.geometric import Data, gcn_norm, to_undirected
from face_assets.models.devices import get_device

GRAPH_NEIGHBOR_COUNT = 3  # as in the paper
MAX_TRAINING_LABEL_SIZE = 24  # nodes: with MAX_LABEL_COUNT, it bounds the cost of training


def build_graphs(domain: Domain, node_range: slice = slice(0, None)) -> Data:
    """Return the undirected 3-NN graphs, with self-loops, of the whole labels in `node_range`.

    The weight of an edge is the degree-normalized cosine s_ij = c_ij / sqrt(d_i d_j), where
    c_ij = max(cosine, 0), c_ii = 1 and d_i = Σ_j c_ij.

    Returns:
        `x` of shape (node_count, feature_count); `edge_index` (2, edge_count); `edge_weight`
        (edge_count,); and, of shape (node_count,), `y` (1 for signal) and `batch` (graph index).
    """
    all_cosines, all_neighbors = domain.nodes.neighbors
    cosines = torch.from_numpy(all_cosines[node_range, :GRAPH_NEIGHBOR_COUNT])
    neighbors = torch.from_numpy(all_neighbors[node_range, :GRAPH_NEIGHBOR_COUNT])
    node_count = len(neighbors)
    sources = neighbors - node_range.start
    targets = torch.arange(node_count)[:, None].expand_as(sources)
    is_edge = sources != targets  # a node pads its own list of neighbors
    edge_index = torch.stack([sources[is_edge], targets[is_edge]])
    edge_weight = cosines[is_edge].relu()
    edge_index, edge_weight = to_undirected(edge_index, edge_weight, node_count, reduce="max")
    edge_index, edge_weight = gcn_norm(edge_index, edge_weight, node_count)

    features = torch.from_numpy(domain.features[node_range])
    graphs = Data(
        x=features,
        edge_index=edge_index,
        edge_weight=edge_weight,
        y=torch.from_numpy(domain.is_signal[node_range]).to(features.dtype),
        batch=torch.from_numpy(renumber_clusters(domain.nodes.label_indices[node_range])),
    )
    return graphs.to(get_device())


def sample_training_subset(domain: Domain, rng: np.random.Generator) -> Domain:
    """Return up to MAX_TRAINING_LABEL_SIZE random nodes of up to MAX_LABEL_COUNT random labels."""
    subset = _sample_labels(domain, MAX_LABEL_COUNT, rng)
    nodes = subset.nodes
    shuffled_within_labels = np.lexsort((rng.random(len(nodes)), nodes.label_indices))
    random_ranks = shuffled_within_labels - nodes.label_starts.repeat(nodes.label_sizes)
    return subset.select_nodes(random_ranks < MAX_TRAINING_LABEL_SIZE)


def sample_graph_batch(domain: Domain, graph_count: int, rng: np.random.Generator) -> Data:
    return build_graphs(_sample_labels(domain, graph_count, rng))


def _sample_labels(domain: Domain, sample_size: int, rng: np.random.Generator) -> Domain:
    label_sizes = domain.nodes.label_sizes
    is_sampled_label = sample_label_mask(len(label_sizes), sample_size, rng)
    return domain.select_nodes(is_sampled_label.repeat(label_sizes))
