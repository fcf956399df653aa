import pytest

from face_assets.training.learning_rate import compute_plateau_factor, count_plateaus


def test_plateau_is_two_epochs_without_improvement():
    assert count_plateaus([9, 8, 8, 7, 7, 7, 7, 7]) == 2


@pytest.mark.parametrize(
    ("step_count", "expected_factor"), [(0, 1), (5, 1), (6, 0.1), (14, 0.001), (18, 0)]
)
def test_learning_rate_decays_at_three_plateaus_and_stops_at_the_fourth(
    step_count, expected_factor
):
    factor = compute_plateau_factor([1.0] * step_count, steps_per_epoch=2)
    assert factor == pytest.approx(expected_factor)
