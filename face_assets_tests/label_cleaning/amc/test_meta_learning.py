import math

import pytest
import torch

from face_assets.label_cleaning.amc import gcn
from face_assets.label_cleaning.amc.graphs import build_graphs
from face_assets.label_cleaning.amc.meta_learning import compute_graph_loss, compute_meta_loss
from face_assets_tests.label_cleaning.synthetic import generate_domain


def build_float64_graphs(seed):
    graphs = build_graphs(generate_domain([4, 6, 5], seed)).cpu()
    return graphs.apply(torch.Tensor.double, "x", "y", "edge_weight")


def test_the_meta_gradient_matches_finite_differences(monkeypatch):
    monkeypatch.setattr(gcn, "HIDDEN_DIM", 16)
    torch.manual_seed(0)
    cleaner = gcn.GcnCleaner(8, is_residual=False).double()
    source_graphs = build_float64_graphs(seed=1)
    target_graphs = build_float64_graphs(seed=2)
    target_mask = torch.arange(15) % 2 == 0
    parameters = list(cleaner.parameters())
    directions = [torch.randn_like(parameter) for parameter in parameters]
    compute_gradients = torch.autograd.grad

    def compute_loss():
        return compute_meta_loss(
            cleaner, source_graphs, target_graphs, target_mask, gamma=0.6, inner_learning_rate=5.0
        )

    def compute_directional_derivative():
        gradients = compute_gradients(compute_loss(), parameters)
        pairs = zip(gradients, directions, strict=True)
        return sum((gradient * direction).sum() for gradient, direction in pairs).item()

    def compute_detached_gradients(*arguments, create_graph):
        return compute_gradients(*arguments, retain_graph=True)

    @torch.no_grad()
    def shift_parameters(distance):
        for parameter, direction in zip(parameters, directions, strict=True):
            parameter += distance * direction

    second_order_derivative = compute_directional_derivative()
    with monkeypatch.context() as patch:
        patch.setattr(torch.autograd, "grad", compute_detached_gradients)
        first_order_derivative = compute_directional_derivative()
    shift_parameters(1e-7)
    upper_loss = compute_loss().item()
    shift_parameters(-2e-7)
    lower_loss = compute_loss().item()
    finite_difference = (upper_loss - lower_loss) / 2e-7
    assert second_order_derivative == pytest.approx(finite_difference, rel=1e-5)
    assert first_order_derivative != pytest.approx(finite_difference, rel=1e-2)


@pytest.mark.parametrize("graph_count", [3, 2])
def test_the_loss_is_averaged_over_the_graphs_in_the_mask(graph_count):
    graphs = build_float64_graphs(seed=0)
    graphs.y = torch.ones(15).double()
    logits = torch.tensor([0.0] * 4 + [100.0] * 11).double()  # only graph 0 has a loss: log 2
    loss = compute_graph_loss(logits, graphs, mask=graphs.batch < graph_count)
    assert loss.item() == pytest.approx(math.log(2) / graph_count)
