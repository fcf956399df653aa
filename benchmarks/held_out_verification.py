"""A model's true accept rate (TAR) on all pairs of photos of people whom it was not trained on."""

import numpy as np

from face_assets.extraction.detection.detector import Detector
from face_assets.training.verification_metrics import compute_true_accept_rates
from face_assets.training.verification_set import crop_images
from face_assets.utils.arrays import l2_normalize

FALSE_ACCEPT_RATE = 1e-4


def extract_task_crops(task_directory, sources, bundle):
    """Return the crop of each photo's most central face, shape (len(sources), 112, 112, 3)."""
    detector = Detector(bundle.detector)
    paths = [task_directory / "photos" / source for source in sources]
    crops, _ = crop_images(paths, lambda: detector, task_directory)
    return crops


def compute_all_pairs_tar(embeddings, people):
    """Return the TAR at FALSE_ACCEPT_RATE. `embeddings` need not have unit length."""
    embeddings = l2_normalize(embeddings)
    cosines = embeddings @ embeddings.T
    person_indices = people.rank("dense").to_numpy()
    is_same_person = person_indices[:, None] == person_indices
    genuine_cosines = cosines[np.triu(is_same_person, 1)]
    impostor_cosines = cosines[np.triu(~is_same_person, 1)]
    false_accept_rates = np.array([FALSE_ACCEPT_RATE])
    return compute_true_accept_rates(genuine_cosines, impostor_cosines, false_accept_rates)[0]
