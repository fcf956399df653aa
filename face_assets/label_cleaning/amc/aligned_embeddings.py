"""The paper's input, the embeddings, in coordinates that are relative to each label.

The GCN's layer adds its neighbors' vectors and never multiplies two, so it cannot compute a cosine.
On embeddings as they are, it instead memorizes which person is signal in the source.
"""

import numpy as np

from face_assets.clustering.clusters import renumber_clusters, summarize_clusters
from face_assets.label_cleaning.nodes import NodeSet
from face_assets.utils.arrays import FloatArray, compute_row_dot_products, l2_normalize


def align_embeddings(nodes: NodeSet) -> FloatArray:
    """Reflect each label's embeddings so that their mean is on axis 0. Their cosines are kept."""
    label_indices = renumber_clusters(nodes.label_indices)
    means = summarize_clusters(nodes.dataset, label_indices).centroids
    first_axis = np.eye(1, means.shape[1], dtype=np.float32)
    normals = l2_normalize(means - first_axis)[label_indices]
    embeddings = nodes.dataset.load_embeddings()
    return embeddings - 2 * compute_row_dot_products(embeddings, normals)[:, None] * normals
