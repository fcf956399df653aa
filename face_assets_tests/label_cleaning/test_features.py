from dataclasses import replace

import numpy as np

from face_assets.label_cleaning.cores import LabelCores
from face_assets.label_cleaning.features import compute_features
from face_assets.label_cleaning.linear_model import compute_linear_logits
from face_assets.utils.arrays import l2_normalize
from face_assets_tests.label_cleaning.synthetic import generate_nodes


def test_a_face_with_a_low_norm_needs_less_resemblance_if_the_norm_predicts_the_cosine():
    nodes = generate_nodes([10] * 40, embedding_dim=128)
    rng = np.random.default_rng(0)
    is_poor = rng.random(len(nodes)) < 0.2
    noise = rng.normal(0, 0.2, nodes.collection.embeddings.shape) * is_poor[:, None]
    embeddings = l2_normalize(nodes.collection.embeddings + noise).astype(np.float32)

    def compute_logits(norms):
        collection = replace(nodes.collection, embeddings=embeddings, norms=norms)
        cores = LabelCores(replace(nodes, collection=collection), np.ones(len(nodes), bool))
        logits = compute_linear_logits(compute_features(cores, cores.nodes, cores.is_core))
        return logits[is_poor[nodes.face_indices]]

    informed_logits = compute_logits(np.where(is_poor, 7.0, 12.0))
    assert informed_logits.mean() > compute_logits(np.ones(len(nodes))).mean() + 2
