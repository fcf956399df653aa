import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components

from face_assets.label_cleaning.amc.pseudo_labels import compute_pseudo_labels
from face_assets_tests.label_cleaning.synthetic import generate_nodes


@given(st.lists(st.integers(1, 16), min_size=1, max_size=6), st.floats(0.2, 0.9))
def test_signal_is_a_largest_component_of_each_label(label_sizes, link_cosine):
    nodes = generate_nodes(label_sizes, embedding_dim=6, genuine_cosine=0.3)
    is_signal = compute_pseudo_labels(nodes, link_cosine)
    embeddings = nodes.dataset.load_embeddings()
    for label_index in range(len(label_sizes)):
        is_in_label = nodes.label_indices == label_index
        cosines = embeddings[is_in_label] @ embeddings[is_in_label].T
        _, components = connected_components(cosines > link_cosine)
        signal_components = components[is_signal[is_in_label]]
        assert len(set(signal_components)) == 1
        assert len(signal_components) == np.bincount(components).max()
