"""The data of the AMC paper's two diagnostic plots."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from face_assets.label_cleaning.amc.predictions import DEFAULT_THRESHOLD
from face_assets.label_cleaning.linear_model import MAX_LOGIT
from face_assets.label_cleaning.nodes import NodeSet
from face_assets.utils.arrays import BoolArray, FloatArray, compute_row_dot_products

if TYPE_CHECKING:
    from face_assets.label_cleaning.amc.model import AmcModel

PAIR_SAMPLE_SIZE = 20_000
COSINE_BIN_EDGES = np.linspace(-0.6125, 1.0125, 66)  # bins of 0.025, centered on -0.6 to 1
MIN_HISTOGRAM_LIMIT = 0.04  # fraction of the pairs
MEAN_LOGIT_GRID = np.linspace(-MAX_LOGIT, MAX_LOGIT, 33, dtype=np.float32)


class Curves(NamedTuple):
    """Named curves over one x axis, for a y axis from 0 to `y_limit`."""

    x_values: FloatArray
    y_values: dict[str, FloatArray]
    x_label: str
    y_limit: float


def compute_curves(
    nodes: NodeSet, is_signal: BoolArray, model: "AmcModel | None"
) -> dict[str, Curves]:
    """Return both plots' curves, by title."""
    return {
        "cosines_within_folders": _compute_cosine_histograms(nodes, is_signal),
        "adapter_curve": _compute_adapter_curve(model),
    }


def _compute_cosine_histograms(nodes: NodeSet, is_signal: BoolArray) -> Curves:
    """Return the distribution of cosines within labels, before and after cleaning.

    Cleaning should remove the peak near 0 and keep the main peak.
    """
    fractions = {
        "before": _compute_pair_fractions(nodes),
        "after": _compute_pair_fractions(nodes.select_nodes(is_signal)),
    }
    bin_centers = (COSINE_BIN_EDGES[1:] + COSINE_BIN_EDGES[:-1]) / 2
    y_limit = max(MIN_HISTOGRAM_LIMIT, *(float(curve.max()) for curve in fractions.values()))
    return Curves(bin_centers, fractions, "cosine within a label or cluster", y_limit)


def _compute_adapter_curve(model: "AmcModel | None") -> Curves:
    """Return the threshold as a function of the mean logit. It is constant without a `model`."""
    if model is None:
        thresholds: FloatArray = np.full_like(MEAN_LOGIT_GRID, DEFAULT_THRESHOLD)
    else:
        thresholds = model.compute_thresholds(MEAN_LOGIT_GRID)
    return Curves(MEAN_LOGIT_GRID, {"threshold": thresholds}, "mean logit of a label or cluster", 1)


def _compute_pair_fractions(nodes: NodeSet) -> FloatArray:
    """Return the fraction of random same-label pairs of nodes in each cosine bin."""
    rng = np.random.default_rng(0)
    sampled_nodes = rng.integers(len(nodes), size=PAIR_SAMPLE_SIZE if len(nodes) else 0)
    label_starts = nodes.label_starts.repeat(nodes.label_sizes)[sampled_nodes]
    label_sizes = nodes.label_sizes.repeat(nodes.label_sizes)[sampled_nodes]
    node_pairs = label_starts + rng.integers(label_sizes, size=(2, len(sampled_nodes)))
    distinct_pairs = node_pairs[:, node_pairs[0] != node_pairs[1]]
    first, second = nodes.collection.embeddings[nodes.face_indices[distinct_pairs]]
    cosines = compute_row_dot_products(first, second)
    pair_counts, _ = np.histogram(cosines, COSINE_BIN_EDGES)
    return pair_counts / max(len(cosines), 1)
