"""The peer of scale.py: a k-NN graph from a faiss IVF index, clustered by Infomap.

usage: scale_peer.py EMBEDDINGS.npy LABELS.npy
"""

import json
import sys

import faiss
import numpy as np
import polars as pl
from infomap import Infomap

from face_assets.clustering.metrics import compute_clustering_metrics

NEIGHBOR_COUNT = 50
PROBE_COUNT = 16
TRAINING_ROWS_PER_CELL = 40
MIN_LINK_COSINE = 0.48  # Infomap's best single setting on the sets that the embeddings imitate


def find_neighbors(embeddings):
    """Return the cosines and row indices, both of shape (face_count, NEIGHBOR_COUNT)."""
    face_count, embedding_dim = embeddings.shape
    cell_count = int(4 * face_count**0.5)
    index = faiss.index_factory(embedding_dim, f"IVF{cell_count},Flat", faiss.METRIC_INNER_PRODUCT)
    index.train(embeddings[: TRAINING_ROWS_PER_CELL * cell_count])
    index.add(embeddings)
    index.nprobe = PROBE_COUNT
    return index.search(embeddings, NEIGHBOR_COUNT)


def cluster_with_infomap(embeddings):
    """Return each row's cluster, or null for a row without links."""
    cosines, neighbors = find_neighbors(embeddings)
    is_other_face = neighbors != np.arange(len(embeddings))[:, None]
    rows, ranks = np.nonzero((cosines >= MIN_LINK_COSINE) & is_other_face)
    network = Infomap(two_level=True, directed=True, silent=True)
    network.add_links(np.column_stack([rows, neighbors[rows, ranks], cosines[rows, ranks]]))
    clusters_by_row = network.run().modules()
    return pl.Series([clusters_by_row.get(row) for row in range(len(embeddings))])


def run_peer(embeddings_path, labels_path):
    embeddings = np.load(embeddings_path)
    faiss.normalize_L2(embeddings)
    clusters = cluster_with_infomap(embeddings)
    true_labels = pl.Series(np.load(labels_path))
    print(json.dumps(compute_clustering_metrics(clusters, true_labels)))


if __name__ == "__main__":
    run_peer(*sys.argv[1:])
