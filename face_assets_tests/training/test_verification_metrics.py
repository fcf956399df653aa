import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from face_assets.training.verification_metrics import (
    compute_fold_accuracies,
    compute_true_accept_rates,
)

COSINES = st.lists(st.sampled_from(np.arange(-4, 5) / 4), min_size=1, max_size=30).map(np.array)
IS_SAME_PERSON = np.arange(20) % 2 == 0


@given(COSINES, COSINES, st.sampled_from([0, 0.01, 0.1, 0.25, 0.5, 1]))
def test_true_accept_rate_is_the_maximum_over_thresholds(
    genuine_cosines, impostor_cosines, false_accept_rate
):
    expected_rate = max(
        (genuine_cosines > threshold).mean()
        for threshold in np.arange(-5, 6) / 4
        if (impostor_cosines > threshold).mean() <= false_accept_rate
    )
    [rate] = compute_true_accept_rates(
        genuine_cosines, impostor_cosines, np.array([false_accept_rate])
    )
    assert np.isclose(rate, expected_rate)


def test_tied_cosines_fall_on_one_side_of_the_threshold():
    assert compute_fold_accuracies(np.full(20, 0.3), IS_SAME_PERSON).mean() == 0.5
    assert compute_fold_accuracies(np.where(IS_SAME_PERSON, 0.31, 0.3), IS_SAME_PERSON).mean() == 1


def test_fewer_pairs_than_folds_give_one_fold_a_pair():
    is_same_person = IS_SAME_PERSON[:4]
    cosines = np.where(is_same_person, 0.9, 0.1)
    assert compute_fold_accuracies(cosines, is_same_person).tolist() == [1] * 4


def test_threshold_of_a_fold_comes_from_the_other_folds():
    cosines = np.where(IS_SAME_PERSON, 0.6, 0.2)
    cosines[:2] += 0.3
    assert compute_fold_accuracies(cosines, IS_SAME_PERSON).tolist() == [0.5] + [1] * 9
