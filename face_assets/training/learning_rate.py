"""The learning rate schedules. They have no state, so a resumed training follows the same one."""

from collections.abc import Iterable, Sequence

import numpy as np

WARMUP_FRACTION = 0.1  # of the steps of a fine-tuning
# The AMC paper divides the learning rate by 10 at each of three plateaus.
PLATEAU_DECAY = 0.1
MAX_PLATEAU_COUNT = 3
PLATEAU_EPOCH_COUNT = 2
MIN_LOSS_REDUCTION = 0.02  # relative to the best epoch so far


def compute_warmup_factor(step: int, step_count: int) -> float:
    """Return a factor that rises linearly to 1 during the warmup, then falls linearly to 0."""
    rising_factor = (step + 1) / (WARMUP_FRACTION * step_count)
    falling_factor = (1 - step / step_count) / (1 - WARMUP_FRACTION)
    return min(rising_factor, 1, falling_factor)


def compute_plateau_factor(step_losses: Sequence[float], steps_per_epoch: int) -> float:
    """Return a factor that decays at each plateau, and is 0 once training should stop."""
    epoch_count = len(step_losses) // steps_per_epoch
    finished_losses = step_losses[: epoch_count * steps_per_epoch]
    epoch_losses = np.reshape(finished_losses, (epoch_count, steps_per_epoch)).mean(axis=1)
    plateau_count = count_plateaus(epoch_losses)
    return PLATEAU_DECAY**plateau_count if plateau_count <= MAX_PLATEAU_COUNT else 0


def count_plateaus(epoch_losses: Iterable[float]) -> int:
    """Count the runs of `PLATEAU_EPOCH_COUNT` epochs that do not improve on the best loss."""
    best_loss = np.inf
    stalled_epoch_count = 0
    plateau_count = 0
    for loss in epoch_losses:
        if loss < (1 - MIN_LOSS_REDUCTION) * best_loss:
            best_loss = loss
            stalled_epoch_count = 0
        else:
            stalled_epoch_count += 1
        if stalled_epoch_count == PLATEAU_EPOCH_COUNT:
            plateau_count += 1
            stalled_epoch_count = 0
    return plateau_count
