"""The decision between signal and noise, from scores and thresholds."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from face_assets.label_cleaning.amc.domains import Domain, DomainPair
from face_assets.utils.arrays import BoolArray, FloatArray

DEFAULT_THRESHOLD = 0.5  # sigmoid(0), the output of an untrained adapter


class Predictions(NamedTuple):
    scores: FloatArray  # p, each node's probability of being signal
    is_signal: BoolArray


def apply_thresholds(
    target: Domain, scores: FloatArray, thresholds: FloatArray | float
) -> Predictions:
    """A node is signal if p > t. A label that is left with no signal keeps its pseudo-labels."""
    is_above_threshold = scores > thresholds
    label_indices = target.nodes.label_indices
    label_has_signal = np.bincount(label_indices, weights=is_above_threshold) > 0
    is_signal = np.where(label_has_signal[label_indices], is_above_threshold, target.is_signal)
    return Predictions(scores, is_signal)


def predict_with_linear_model(domains: DomainPair) -> Predictions:
    """Return what an untrained cleaner predicts from the features, without importing torch."""
    return apply_thresholds(domains.target, expit(domains.linear_logits), DEFAULT_THRESHOLD)
