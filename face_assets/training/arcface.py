"""The ArcFace loss (Deng et al., 2019), on a sample of the class centers (An et al., 2021)."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from face_assets.training.optimizer import MOMENTUM
from face_assets.utils.arrays import IntArray

MAX_COSINE = 1 - 1e-6  # the gradient of acos is infinite at 1


def compute_arcface_loss(
    embeddings: Tensor,
    class_centers: Tensor,
    targets: Tensor,
    logit_scale: float,
    angular_margin: float,
) -> Tensor:
    """Return the summed cross-entropy of the logits s cos(θ), with s cos(θ + m) for the target.

    Args:
        embeddings: shape (face_count, embedding_dim).
        class_centers: shape (class_count, embedding_dim).
        targets: each face's row of `class_centers`, shape (face_count,).
    """
    cosines = functional.normalize(embeddings.float()) @ functional.normalize(class_centers).T
    target_cosines = cosines.gather(1, targets[:, None]).clamp(-MAX_COSINE, MAX_COSINE)
    # Beyond θ + m = π the cosine would rise again, so an additive margin takes over there.
    penalized_cosines = torch.where(
        target_cosines > -math.cos(angular_margin),
        torch.cos(target_cosines.acos() + angular_margin),
        target_cosines - angular_margin * math.sin(angular_margin),
    )
    logits = logit_scale * cosines.scatter(1, targets[:, None], penalized_cosines)
    return functional.cross_entropy(logits, targets, reduction="sum")


class ClassCenters(torch.nn.Module):
    """One center a class. A step updates a sample, so its cost does not grow with their number."""

    centers: Tensor  # shape (class_count, embedding_dim)
    momentum_buffer: Tensor

    def __init__(self, initial_centers: Tensor) -> None:
        super().__init__()
        self.register_buffer("centers", initial_centers.clone())
        self.register_buffer("momentum_buffer", torch.zeros_like(initial_centers))

    def sample_classes(
        self, batch_classes: IntArray, sample_size: int, rng: np.random.Generator
    ) -> IntArray:
        """Return the sorted union of `batch_classes` and `sample_size` random classes."""
        class_count = len(self.centers)
        random_classes = rng.choice(class_count, min(sample_size, class_count), replace=False)
        return np.union1d(batch_classes, random_classes)

    def apply_gradient(
        self, class_indices: Tensor, gradient: Tensor, learning_rate: float, weight_decay: float
    ) -> None:
        """Take an SGD step on these rows alone. torch.optim's momentum would move every row."""
        decay = weight_decay * self.centers[class_indices]
        momentum = MOMENTUM * self.momentum_buffer[class_indices] + gradient + decay
        self.momentum_buffer[class_indices] = momentum
        self.centers[class_indices] -= learning_rate * momentum
