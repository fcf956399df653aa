import numpy as np

from face_assets.label_cleaning.amc.aligned_embeddings import align_embeddings
from face_assets.utils.arrays import l2_normalize
from face_assets_tests.label_cleaning.synthetic import generate_nodes


def test_each_label_keeps_its_cosines_and_has_its_mean_on_the_first_axis():
    nodes = generate_nodes([5, 1, 9])
    embeddings = nodes.dataset.load_embeddings()
    aligned = align_embeddings(nodes)
    for label_index in range(3):
        before, after = (rows[nodes.label_indices == label_index] for rows in (embeddings, aligned))
        assert np.allclose(after @ after.T, before @ before.T, atol=1e-5)
        assert l2_normalize(after.mean(axis=0, keepdims=True))[0, 0] > 0.9999
