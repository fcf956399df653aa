"""What a training reports and returns, in a module that does not import torch."""

from collections.abc import Callable
from typing import NamedTuple

from face_assets.utils.arrays import FloatArray

# Receives the completed fraction of the steps. An exception that it raises cancels the training.
type ProgressCallback = Callable[[float], None]


class TrainingResult(NamedTuple):
    weights: dict[str, FloatArray]  # by ONNX initializer name
    losses: list[float]  # one a step


def ignore_progress(_completed_fraction: float) -> None:
    """The default `ProgressCallback`."""
