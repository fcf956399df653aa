"""Small clusters that may be poor photos of a person who dominates the collection.

Such a collection is too small to show how far its model places poor photos, such as profiles.
"""

import numpy as np

from face_assets.clustering.candidates import Candidates
from face_assets.clustering.clusters import Clusters
from face_assets.utils.arrays import MIN_NORM, BoolArray

# benchmarks/small_collections.py measures both kinds of error that these constants trade off.
MAX_OUTLIER_SIZE = 5  # faces
MAX_CLUSTER_COUNT = 7  # more clusters show that the collection has other people
MIN_COSINE_SLOPE = 2  # per unit of the quality ratio. The minimum is 0 at ZERO_COSINE_QUALITY_RATIO
ZERO_COSINE_QUALITY_RATIO = 0.8


def find_outlier_pairs(clusters: Clusters, candidates: Candidates) -> BoolArray:
    """Return a mask of the dominant candidates from which a small cluster is indistinguishable.

    It has shape (cluster_count, candidate_count), and is all false unless one or two people, with
    a third of the faces each, dominate the collection.
    """
    face_count = len(clusters.dataset) / clusters.dataset.sampling_fraction
    is_dominant = 3 * clusters.sizes >= face_count
    other_sizes = clusters.sizes[~is_dominant]
    if len(clusters) > MAX_CLUSTER_COUNT or 2 * other_sizes.sum() >= face_count:
        return np.zeros(candidates.indices.shape, bool)

    quality = clusters.average_per_cluster(clusters.dataset.quality).clip(MIN_NORM)
    quality_ratios = quality[:, None] / quality[candidates.indices]
    min_cosines = MIN_COSINE_SLOPE * (quality_ratios - ZERO_COSINE_QUALITY_RATIO)
    sizes = clusters.sizes[:, None]
    is_small = (sizes <= MAX_OUTLIER_SIZE) & (sizes < clusters.sizes[candidates.indices])
    is_similar = (candidates.cosines > min_cosines) & (candidates.shared_photo_counts == 0)
    return is_small & is_similar & is_dominant[candidates.indices]
