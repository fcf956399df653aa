"""The probability that some faces show the person of each cluster, which ranks the questions.

A centroid is a person's direction plus noise, so two centroids of one person have a cosine near
`expected`, which grows with their face counts. Those of two people have a cosine near 0. With
normal distributions, the log odds are linear in the cosine. benchmarks/review.py shows the effect
of the constants.
"""

from dataclasses import dataclass

import numpy as np

from face_assets.utils.arrays import FloatArray, IntArray

DEFAULT_GENUINE_COSINE = 0.5
GENUINE_PRIOR_WEIGHT = 10  # faces
VARIANCE_INFLATION = 3.0  # real cosines have heavier tails than a normal distribution
BOUNDARY_FRACTION = 0.45  # of `expected`: where a pair is as probable for one person as for two
LOOK_ALIKE_FRACTION = 0.3  # added for two large groups, whose resemblance no noise masks
SIZE_PRIOR_EXPONENT = 1.0  # 1 is a Chinese restaurant process
NEW_PERSON_FRACTION = 1.0  # of the identities with one face


@dataclass(frozen=True)
class MatchModel:
    genuine_cosine: float  # the mean cosine of two faces of one person
    impostor_std: float
    new_person_weight: float  # the prior of "none of the clusters", in faces

    def compute_log_odds(self, cosines: FloatArray, size: int, other_sizes: IntArray) -> FloatArray:
        """Return the log odds of each other cluster against a person who has no other cluster."""
        sizes = other_sizes.clip(1)
        expected = np.sqrt(self._compute_reliability(size) * self._compute_reliability(sizes))
        boundary_fraction = BOUNDARY_FRACTION + LOOK_ALIKE_FRACTION * (
            1 - np.minimum(size, sizes) ** -0.5
        )
        prior = SIZE_PRIOR_EXPONENT * np.log(sizes) - np.log(self.new_person_weight)
        slope = expected / (VARIANCE_INFLATION * self.impostor_std**2)
        return slope * (cosines - boundary_fraction * expected) + prior

    def _compute_reliability(self, sizes: IntArray | int) -> FloatArray:
        """Return the fraction of a centroid's variance that is signal."""
        return self.genuine_cosine / (
            self.genuine_cosine + (1 - self.genuine_cosine) / np.asarray(sizes)
        )


def fit_match_model(sum_norms: FloatArray, sizes: IntArray, impostor_std: float) -> MatchModel:
    """Fit to the length of each cluster's sum of embeddings, and to its face count."""
    sizes = sizes.clip(1)
    cosine_sum = ((sum_norms**2 - sizes) / sizes).clip(0).sum()  # each has the weight size - 1
    cosine_sum += DEFAULT_GENUINE_COSINE * GENUINE_PRIOR_WEIGHT
    genuine_cosine = cosine_sum / ((sizes - 1).sum() + GENUINE_PRIOR_WEIGHT)
    return MatchModel(
        float(genuine_cosine), impostor_std, 1 + NEW_PERSON_FRACTION * float((sizes == 1).sum())
    )
