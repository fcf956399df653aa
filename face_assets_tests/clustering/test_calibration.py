import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from face_assets.clustering.calibration import Calibration, build_size_features
from face_assets.clustering.size_prior import fit_size_prior

COSINES = np.linspace(-1, 1, 201, dtype=np.float32)


@given(
    calibration=st.builds(
        Calibration,
        genuine_cosine=st.floats(0.05, 0.95),
        impostor_std=st.floats(0.03, 0.3),
        concentration=st.floats(1, 1e7),
        degrees_of_freedom=st.floats(20, 200),
        fixed_threshold=st.none() | st.floats(0.05, 0.95),
        threshold_decrement=st.floats(0, 0.04),
    ),
    sizes=st.tuples(st.integers(1, 500), st.integers(1, 500)),
)
def test_log_odds_increase_with_the_cosine_and_are_even_at_the_threshold(calibration, sizes):
    first, second = (build_size_features(np.array([size])) for size in sizes)
    log_odds = calibration.compute_log_odds(COSINES, first, second, np.zeros(1, int))
    [threshold] = calibration.compute_distance_threshold(first, second)
    margins = threshold - (1 - COSINES)
    assert (np.diff(log_odds) > -1e-3).all()
    assert (log_odds[margins > 0.01] > 0).all()
    assert (log_odds[margins < -0.01] < 0).all()


def test_the_size_prior_favors_merges_that_give_a_common_size():
    _, distribution = fit_size_prior(np.full(200, 10), np.ones(200), sampling_fraction=1)
    halves, wholes = distribution.compute_log_odds(np.array([5, 10]), np.array([5, 10]))
    assert halves > 0 > wholes


def test_the_concentration_counts_probable_people_in_the_whole_collection():
    sizes = np.ones(1000, int)
    concentration, _ = fit_size_prior(sizes, np.full(1000, 0.5), sampling_fraction=0.1)
    assert concentration == pytest.approx(5000, rel=0.02)
