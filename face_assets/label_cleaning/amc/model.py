"""The cleaner and its threshold adapter as one model, which is stored as cleaner.pt."""

import logging
from itertools import pairwise
from pathlib import Path
from pickle import UnpicklingError

import numpy as np
import torch
from torch import nn

from face_assets.config import AmcSettings
from face_assets.errors import InputError
from face_assets.label_cleaning.amc.adapter import ThresholdAdapter
from face_assets.label_cleaning.amc.domains import Domain
from face_assets.label_cleaning.amc.gcn import GcnCleaner
from face_assets.label_cleaning.amc.graphs import build_graphs
from face_assets.label_cleaning.nodes import NodeSet
from face_assets.models.devices import get_device
from face_assets.utils.arrays import FloatArray

logger = logging.getLogger(__name__)

LEGACY_FEATURE_COUNT = 13
INFERENCE_BATCH_NODE_COUNT = 4096  # a batch extends to the end of its last label


class AmcModel(nn.Module):
    """C(θ) and T. The initial weights are the same every time."""

    def __init__(self, feature_count: int, settings: AmcSettings) -> None:
        super().__init__()
        self.feature_count = feature_count
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            self.cleaner = GcnCleaner(feature_count, is_residual=settings.inputs == "scores")
        self.adapter = ThresholdAdapter()
        self.to(get_device())

    def save_weights(self, path: Path) -> None:
        torch.save(self.state_dict(), path)

    def load_weights(self, path: Path) -> None:
        try:
            weights = torch.load(path, get_device(), weights_only=True)
            saved_feature_count = len(weights["cleaner.layers.0.from_neighbour.bias"])
            if self.cleaner.is_residual and saved_feature_count == LEGACY_FEATURE_COUNT:
                logger.warning(
                    "amc.cleaner=%r has the input features of an earlier release, so the linear "
                    "model decides alone. Remove the setting to train a new cleaner.",
                    str(path),
                )
                return
            self.load_state_dict(weights)
        except (RuntimeError, UnpicklingError, EOFError, TypeError, LookupError) as error:
            raise InputError(
                f"amc.cleaner={str(path)!r} is not a saved cleaner for {self.feature_count} input "
                "features. Use the cleaner.pt of a run with the same amc.inputs."
            ) from error

    @torch.no_grad()
    def predict_scores(self, target: Domain) -> tuple[FloatArray, FloatArray]:
        """Return each node's score p and its label's threshold t, both of shape (node_count,)."""
        scores = np.empty(len(target.nodes), np.float32)
        thresholds = np.empty_like(scores)
        for node_range in _split_at_label_boundaries(target.nodes):
            graphs = build_graphs(target, node_range)
            logits = self.cleaner(graphs)
            scores[node_range] = logits.sigmoid().numpy(force=True)
            thresholds[node_range] = self.adapter(logits, graphs.batch).numpy(force=True)
        return scores, thresholds

    @torch.no_grad()
    def compute_thresholds(self, mean_logits: FloatArray) -> FloatArray:
        thresholds = self.adapter.compute_thresholds(torch.from_numpy(mean_logits).to(get_device()))
        return thresholds.numpy(force=True)


def _split_at_label_boundaries(nodes: NodeSet) -> list[slice]:
    requested_offsets = [*range(0, len(nodes), INFERENCE_BATCH_NODE_COUNT), len(nodes)]
    next_boundaries = np.searchsorted(nodes.label_offsets, requested_offsets)
    offsets = np.unique(nodes.label_offsets[next_boundaries])
    return [slice(start, stop) for start, stop in pairwise(offsets)]
