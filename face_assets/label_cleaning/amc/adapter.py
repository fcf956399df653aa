"""The threshold adapter T, which gives each label a threshold of its own."""

import torch
from torch import Tensor, nn

from face_assets.label_cleaning.amc.geometric import global_mean_pool

FALSE_NEGATIVE_MARGIN = 0.3  # the paper's m_fn, in probability
FALSE_POSITIVE_MARGIN = 0.0  # the paper's m_fp, in probability
MIN_LIKELIHOOD = 1e-6  # keeps the logarithm finite


class ThresholdAdapter(nn.Module):
    """T: t = sigmoid(w * mean(the logits of the label) + b), initially 0.5."""

    def __init__(self) -> None:
        super().__init__()
        # These attribute names are keys in cleaner.pt.
        self.w = nn.Parameter(torch.zeros(()))
        self.b = nn.Parameter(torch.zeros(()))

    def forward(self, logits: Tensor, graph_indices: Tensor) -> Tensor:
        """Return each node's threshold, shape (node_count,). No gradient reaches `logits`."""
        mean_logits = global_mean_pool(logits.detach()[:, None], graph_indices)[:, 0]
        return self.compute_thresholds(mean_logits)[graph_indices]

    def compute_thresholds(self, mean_logits: Tensor) -> Tensor:
        return torch.sigmoid(self.w * mean_logits + self.b)


def compute_adapter_loss(scores: Tensor, thresholds: Tensor, targets: Tensor) -> Tensor:
    """Return the margin loss of the scores p, the thresholds t and the pseudo-labels y.

        -mean(y log(1 - [1 - p - [1 - t - m_fn]+]+) + (1 - y) log(1 - [p - [t - m_fp]+]+))

    where [x]+ = max(x, 0). All arguments have shape (node_count,), and y is 0 or 1.
    """
    false_negative_errors = (1 - scores - (1 - thresholds - FALSE_NEGATIVE_MARGIN).relu()).relu()
    false_positive_errors = (scores - (thresholds - FALSE_POSITIVE_MARGIN).relu()).relu()
    errors = targets * false_negative_errors + (1 - targets) * false_positive_errors
    return -(1 - errors).clamp(min=MIN_LIKELIHOOD).log().mean()
