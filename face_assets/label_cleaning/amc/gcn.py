"""The cleaner C(θ), a graph convolutional network."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from face_assets.label_cleaning.amc.geometric import Data, MessagePassing

LAYER_COUNT = 5  # as in the paper
HIDDEN_DIM = 256  # as in the paper


class CleanerLayer(MessagePassing):  # type: ignore[misc]
    """h_i' = [h_i ‖ Σ_j s_ij ReLU(h_j A + b)] W, where s is the degree-normalized cosine.

    The paper takes its layer from FaceGraph and leaves the formula to a supplement, so this is an
    unconfirmed reading. `GcnCleaner` applies the outer ReLU.
    """

    def __init__(self, input_dim: int, output_dim: int) -> None:
        super().__init__(aggr="sum")
        # These attribute names are keys in cleaner.pt.
        self.from_neighbour = nn.Linear(input_dim, input_dim)  # A and b
        self.combine = nn.Linear(2 * input_dim, output_dim, bias=False)  # W

    def forward(self, hidden: Tensor, edge_index: Tensor, edge_weight: Tensor) -> Tensor:
        """Map `hidden` from shape (node_count, input_dim) to (node_count, output_dim)."""
        messages = self.from_neighbour(hidden).relu()
        aggregated = self.propagate(edge_index, messages=messages, edge_weight=edge_weight)
        return self.combine(torch.cat([hidden, aggregated], dim=1))

    def message(self, messages_j: Tensor, edge_weight: Tensor) -> Tensor:
        return edge_weight[:, None] * messages_j


class GcnCleaner(nn.Module):
    """C(θ): a 5-layer GCN that gives each node a logit, so that p = sigmoid(logit).

    Args:
        is_residual: Feature 0 is itself a logit, and the GCN learns a term to add to it, which
            is initially 0.
    """

    def __init__(self, feature_count: int, is_residual: bool) -> None:
        super().__init__()
        dims = [feature_count, *[HIDDEN_DIM] * (LAYER_COUNT - 1), 1]
        layers = [CleanerLayer(input_dim, output_dim) for input_dim, output_dim in pairwise(dims)]
        if is_residual:
            nn.init.zeros_(layers[-1].combine.weight)
        self.layers = nn.ModuleList(layers)
        self.is_residual = is_residual

    def forward(self, graphs: Data) -> Tensor:
        """Return the logits, shape (node_count,)."""
        first_layer, *other_layers = self.layers
        hidden: Tensor = first_layer(graphs.x, graphs.edge_index, graphs.edge_weight)
        for layer in other_layers:
            hidden = layer(hidden.relu(), graphs.edge_index, graphs.edge_weight)
        logits = hidden[:, 0]
        return logits + graphs.x[:, 0] if self.is_residual else logits
