"""A logistic model of signal on the features. The GCN learns a residual on its logits.

It has the form of a likelihood ratio of two normal distributions: a node is signal if its cosine to
its label is closer to the expected one than to an impostor's.
"""

import numpy as np

from face_assets.label_cleaning.cores import LabelCores
from face_assets.label_cleaning.features import Features, compute_features
from face_assets.utils.arrays import FloatArray
from face_assets.utils.group_by import factorize_keys

# Fitted to known noise with two recognisers. docs/figures/amc.md has each feature's ablation.
WEIGHTS = Features(
    intercept=2.4,
    centroid_cosine=1.55,
    nearest_core_cosine=1.1,
    expected_cosine=-1.5,
    hubness=-2.4,
    separate_cluster_cosine=-0.55,
    label_log_odds=0.5,
)
MAX_LOGIT = 8.0  # a probability of 0.9997


def compute_linear_logits(features: FloatArray) -> FloatArray:
    return (features @ np.array(WEIGHTS)).clip(-MAX_LOGIT, MAX_LOGIT)


def insert_linear_logits(features: FloatArray) -> FloatArray:
    """Return `features` with this model's logit in column 0, instead of the intercept."""
    return np.column_stack([compute_linear_logits(features), features[:, 1:]]).astype(np.float32)


def expand_cores(cores: LabelCores) -> LabelCores:
    """Add the likely signal to the cores, so that a person's atypical photos support each other.

    A cluster that is certainly noise as a whole adds nothing, or its other nodes would follow.
    """
    nodes = cores.nodes
    logits = compute_linear_logits(compute_features(cores, nodes, cores.is_core))
    subcluster_indices = factorize_keys(nodes.label_indices, nodes.cluster_indices)
    subcluster_logits = np.bincount(subcluster_indices, logits)[subcluster_indices]
    return LabelCores(nodes, cores.is_core | ((logits > 0) & (subcluster_logits > -MAX_LOGIT)))
