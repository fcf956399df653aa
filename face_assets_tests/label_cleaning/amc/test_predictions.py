import numpy as np

from face_assets.label_cleaning.amc.predictions import apply_thresholds
from face_assets_tests.label_cleaning.synthetic import generate_domain


def test_a_label_without_signal_keeps_its_pseudo_labels():
    target = generate_domain([3, 3])._replace(is_signal=np.array([1, 1, 0, 1, 1, 0], bool))
    predictions = apply_thresholds(target, np.array([0.1, 0.9, 0.9, 0.1, 0.2, 0.3]), 0.5)
    assert predictions.is_signal.tolist() == [False, True, True, True, True, False]
