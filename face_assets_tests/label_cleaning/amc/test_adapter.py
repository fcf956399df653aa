import math

import pytest
import torch

from face_assets.label_cleaning.amc.adapter import ThresholdAdapter, compute_adapter_loss


@pytest.mark.parametrize(
    ("score", "threshold", "target", "expected_loss"),
    [
        (0.9, 0.5, 1, 0),  # above the threshold plus the margin of 0.3
        (0.6, 0.5, 1, -math.log(1 - (0.4 - 0.2))),
        (0.6, 0.9, 1, -math.log(0.6)),  # the threshold plus the margin is clipped to 1
        (0.4, 0.5, 0, 0),
        (0.8, 0.5, 0, -math.log(1 - 0.3)),
    ],
)
def test_the_loss_matches_hand_computed_values(score, threshold, target, expected_loss):
    loss = compute_adapter_loss(*torch.tensor([[score], [threshold], [target]]))
    assert loss.item() == pytest.approx(expected_loss, abs=1e-6)


def test_the_threshold_depends_on_the_mean_logit_and_passes_no_gradient_to_it():
    adapter = ThresholdAdapter()
    adapter.load_state_dict({"w": torch.tensor(0.5), "b": torch.tensor(1.0)})
    logits = torch.tensor([1.0, 3.0, -4.0], requires_grad=True)
    thresholds = adapter(logits, torch.tensor([0, 0, 1]))
    assert torch.allclose(thresholds, torch.tensor([2.0, 2.0, -1.0]).sigmoid())
    thresholds.sum().backward()
    assert logits.grad is None
    assert adapter.w.grad != 0
