"""A limit on how far fine-tuning moves the embeddings, which grows with the number of faces.

The same learning rate moves one network's embeddings far more than another's, and a model that
has moved far on few faces is worse on unseen people.
"""

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

DRIFT_COEFFICIENT = 1.6e-4  # the allowed mean cosine distance is this times sqrt(face_count)
PROBE_FACE_COUNT = 128
PROBE_BATCH_SIZE = 32


class DriftLimiter:
    """Records a network's initial weights, and its initial embeddings of some training inputs."""

    def __init__(self, network: torch.nn.Module, probe_inputs: Tensor) -> None:
        self._network = network
        self._probe_inputs = probe_inputs
        self._initial_weights = [weight.detach().clone() for weight in network.parameters()]
        self._initial_embeddings = self._embed_probe_inputs()

    @torch.no_grad()
    def interpolate_weights(self, face_count: int) -> None:
        """Set w = w0 + k (w - w0), with k = min(1, sqrt(allowed drift / drift)).

        The root is there because a small cosine distance grows as the square of the update.
        """
        cosines = cosine_similarity(self._initial_embeddings, self._embed_probe_inputs())
        drift = max(float(1 - cosines.mean()), 1e-9)
        allowed_drift = DRIFT_COEFFICIENT * face_count**0.5
        kept_fraction = min(1, allowed_drift / drift) ** 0.5
        for weight, initial in zip(self._network.parameters(), self._initial_weights, strict=True):
            weight.lerp_(initial, 1 - kept_fraction)

    @torch.no_grad()
    def _embed_probe_inputs(self) -> Tensor:
        batches = torch.split(self._probe_inputs, PROBE_BATCH_SIZE)
        return torch.cat([self._network(batch)[0] for batch in batches])
