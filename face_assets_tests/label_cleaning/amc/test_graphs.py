import numpy as np

from face_assets.label_cleaning.amc.domains import MAX_LABEL_COUNT
from face_assets.label_cleaning.amc.graphs import MAX_TRAINING_LABEL_SIZE, sample_training_subset
from face_assets_tests.label_cleaning.synthetic import generate_domain


def test_the_training_subset_is_bounded():
    subset = sample_training_subset(generate_domain([30] * 1200), np.random.default_rng(0))
    assert subset.nodes.label_sizes.tolist() == [MAX_TRAINING_LABEL_SIZE] * MAX_LABEL_COUNT
