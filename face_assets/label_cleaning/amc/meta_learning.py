"""Training: meta steps for the cleaner, alternating with steps for the threshold adapter."""

import numpy as np
import torch
from torch import Tensor
from torch.func import functional_call
from torch.nn.functional import binary_cross_entropy_with_logits

from face_assets.config import AmcSettings
from face_assets.label_cleaning.amc.adapter import compute_adapter_loss
from face_assets.label_cleaning.amc.domains import Domain, get_step_count
from face_assets.label_cleaning.amc.gcn import GcnCleaner
from face_assets.label_cleaning.amc.geometric import Data, scatter
from face_assets.label_cleaning.amc.graphs import sample_graph_batch, sample_training_subset
from face_assets.label_cleaning.amc.model import AmcModel
from face_assets.models.devices import get_device

# The paper's values.
BATCH_GRAPH_COUNT = 50  # B, of each domain
PSEUDO_LABEL_DROPOUT = 0.9  # a probability, against overfitting to the pseudo-labels' bias
LEARNING_RATE = 0.001  # of Adam
WEIGHT_DECAY = 0.0005

INNER_LEARNING_RATE = 0.01  # α, which the paper does not give


def train_model(model: AmcModel, source: Domain, target: Domain, settings: AmcSettings) -> None:
    """Run the meta steps, each followed by an adapter step on its target graphs."""
    rng = np.random.default_rng(0)
    source = sample_training_subset(source, rng)
    target = sample_training_subset(target, rng)
    optimizer = torch.optim.Adam(model.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY)

    def apply_gradient_step(loss: Tensor) -> None:
        # Adam skips a parameter whose gradient is None, so each loss updates one network only.
        optimizer.zero_grad(set_to_none=True)
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()

    for _ in range(get_step_count(settings)):
        source_graphs = sample_graph_batch(source, BATCH_GRAPH_COUNT, rng)
        target_graphs = sample_graph_batch(target, BATCH_GRAPH_COUNT, rng)
        is_retained = rng.random(len(target_graphs.y)) >= PSEUDO_LABEL_DROPOUT
        target_mask = torch.from_numpy(is_retained).to(get_device())
        meta_loss = compute_meta_loss(
            model.cleaner, source_graphs, target_graphs, target_mask, settings.gamma
        )
        apply_gradient_step(meta_loss)
        if settings.adapter:
            with torch.no_grad():
                logits = model.cleaner(target_graphs)
            thresholds = model.adapter(logits, target_graphs.batch)
            apply_gradient_step(compute_adapter_loss(logits.sigmoid(), thresholds, target_graphs.y))


def compute_meta_loss(
    cleaner: GcnCleaner,
    source_graphs: Data,
    target_graphs: Data,
    target_mask: Tensor,
    gamma: float,
    inner_learning_rate: float = INNER_LEARNING_RATE,
) -> Tensor:
    """Return γ L_train(θ) + (1 - γ) L_test(θ'), where θ' = θ - α ∇L_train(θ).

    L_train is the loss on the source, and L_test the loss on the target's pseudo-labels. θ' stays
    differentiable, so the gradient of the result is of second order.

    Args:
        target_mask: The target nodes whose pseudo-labels count, shape (node_count,).
    """
    source_mask = torch.ones_like(source_graphs.y)
    train_loss = compute_graph_loss(cleaner(source_graphs), source_graphs, source_mask)
    if gamma == 1:
        return train_loss
    parameters = dict(cleaner.named_parameters())
    gradients = torch.autograd.grad(train_loss, list(parameters.values()), create_graph=True)
    adapted_parameters = {
        name: parameter - inner_learning_rate * gradient
        for (name, parameter), gradient in zip(parameters.items(), gradients, strict=True)
    }
    target_logits = functional_call(cleaner, adapted_parameters, (target_graphs,))
    test_loss = compute_graph_loss(target_logits, target_graphs, target_mask)
    return gamma * train_loss + (1 - gamma) * test_loss


def compute_graph_loss(logits: Tensor, graphs: Data, mask: Tensor) -> Tensor:
    """Return the binary cross-entropy of the nodes in `mask`, averaged per graph, then overall."""
    node_losses = binary_cross_entropy_with_logits(logits, graphs.y, reduction="none")
    node_counts = scatter(mask.to(node_losses.dtype), graphs.batch)
    graph_losses = scatter(node_losses * mask, graphs.batch) / node_counts.clamp(min=1)
    graph_count = (node_counts > 0).sum()
    return graph_losses.sum() / graph_count.clamp(min=1)
