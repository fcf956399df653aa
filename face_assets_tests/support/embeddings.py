"""Synthetic embeddings with known labels."""

import numpy as np

from face_assets.utils.arrays import l2_normalize


def generate_embeddings(face_counts, embedding_dim=128, genuine_cosine=0.6, seed=0):
    """Return shuffled unit embeddings and labels of people with these numbers of faces."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.repeat(np.arange(len(face_counts)), np.array(face_counts, int)))
    centers = l2_normalize(rng.standard_normal((len(face_counts), embedding_dim), np.float32))
    noise = l2_normalize(rng.standard_normal((len(labels), embedding_dim), np.float32))
    embeddings = genuine_cosine**0.5 * centers[labels] + (1 - genuine_cosine) ** 0.5 * noise
    return l2_normalize(embeddings), labels
