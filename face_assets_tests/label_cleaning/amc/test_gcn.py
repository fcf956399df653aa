import torch

from face_assets.label_cleaning.amc.gcn import CleanerLayer
from face_assets.label_cleaning.amc.graphs import build_graphs
from face_assets_tests.label_cleaning.synthetic import generate_domain


def test_the_layer_matches_its_dense_formula():
    graphs = build_graphs(generate_domain([4])).cpu()  # the 3-NN graph of 4 nodes is complete
    cosines = (graphs.x @ graphs.x.T).relu()
    degree_scales = cosines.sum(dim=1).rsqrt()
    normalized_cosines = degree_scales[:, None] * cosines * degree_scales
    layer = CleanerLayer(8, 3)
    aggregated = normalized_cosines @ layer.from_neighbour(graphs.x).relu()
    expected = layer.combine(torch.cat([graphs.x, aggregated], dim=1))
    actual = layer(graphs.x, graphs.edge_index, graphs.edge_weight)
    assert torch.allclose(actual, expected, atol=1e-5)
