import numpy as np
import torch

from face_assets.training.arcface import compute_arcface_loss


def test_margin_is_added_to_the_target_angle():
    embeddings = torch.tensor([[np.cos(0.3), np.sin(0.3)]])
    target_logit = 8 * np.cos(0.3 + 0.5)
    other_logit = 8 * np.sin(0.3)
    expected_loss = np.logaddexp(target_logit, other_logit) - target_logit

    loss = compute_arcface_loss(
        embeddings, torch.eye(2), torch.tensor([0]), logit_scale=8, angular_margin=0.5
    )

    assert np.isclose(loss, expected_loss)
