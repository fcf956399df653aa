"""Step 5: cluster each shard with high precision. The merge restores recall."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from face_assets.clustering.calibration import DEFAULT_GENUINE_COSINE
from face_assets.clustering.embedding_dataset import (
    EmbeddingDataset,
    create_in_memory_dataset,
    hash_embeddings,
)
from face_assets.clustering.impostors import MAX_UNALTERED_COPY_DISTANCE, ImpostorStatistics
from face_assets.clustering.leader_clustering import assign_leaders
from face_assets.config import SearchSettings
from face_assets.utils.arrays import BoolArray, FloatArray, IntArray
from face_assets.utils.threads import map_in_threads

# The micro threshold, a cosine distance.
MICRO_THRESHOLD_FRACTION = 0.18  # of the genuine distance: photos of one session are no duplicates
MIN_MICRO_THRESHOLD = 0.03  # a resized or recompressed copy can be this far from its original

# The small threshold has the form of the boundary in `calibration`. Tuned.
SEARCH_BOUNDARY_FRACTION = 0.75  # of the genuine cosine
SEARCH_IMPOSTOR_ODDS = 1e6  # the prior odds against a match
MAX_SEARCH_COSINE = 0.8


class SearchThresholds(NamedTuple):
    """Cosine distances to the nearest leader."""

    micro_threshold: float  # a closer face is a near duplicate
    small_threshold: float  # a closer face joins the leader's cluster


class SearchResult(NamedTuple):
    """Both arrays have shape (face_count,)."""

    leader_rows: IntArray  # the row of the face that opened each face's cluster
    is_duplicate: BoolArray  # whether the face is within the micro threshold of that leader


def resolve_search_thresholds(
    impostors: ImpostorStatistics, settings: SearchSettings
) -> SearchThresholds:
    """Return the thresholds in `settings`, with each "auto" calibrated on `impostors`."""
    small_threshold = settings.small_threshold
    if small_threshold == "auto":
        cosine_per_log_odds = impostors.cosine_std**2 / DEFAULT_GENUINE_COSINE
        prior_offset = cosine_per_log_odds * np.log(SEARCH_IMPOSTOR_ODDS)
        min_cosine = float(SEARCH_BOUNDARY_FRACTION * DEFAULT_GENUINE_COSINE + prior_offset)
        small_threshold = 1 - min(min_cosine, MAX_SEARCH_COSINE)

    micro_threshold = settings.micro_threshold
    if micro_threshold == "auto":
        distance = max(MICRO_THRESHOLD_FRACTION * impostors.genuine_distance, MIN_MICRO_THRESHOLD)
        micro_threshold = min(distance, MAX_UNALTERED_COPY_DISTANCE, small_threshold)
    return SearchThresholds(micro_threshold, small_threshold)


def search_shard(
    shard: EmbeddingDataset, impostors: ImpostorStatistics, settings: SearchSettings
) -> SearchResult:
    """Run leader clustering in order of quality, so that a person's best face is the leader."""
    thresholds = resolve_search_thresholds(impostors, settings)
    embeddings = shard.load_embeddings()
    best_first = np.lexsort((hash_embeddings(embeddings), -shard.quality))
    sorted_embeddings = impostors.center_embeddings(embeddings[best_first])
    sorted_leaders, sorted_cosines = assign_leaders(sorted_embeddings, 1 - max(thresholds))

    ranks = np.argsort(best_first)
    leader_rows = best_first[sorted_leaders[ranks]]
    is_duplicate = sorted_cosines[ranks] >= 1 - thresholds.micro_threshold
    return SearchResult(leader_rows, is_duplicate)


def search_shards(
    shards: Iterable[FloatArray], impostors: ImpostorStatistics, settings: SearchSettings
) -> SearchResult:
    """Search arrays of shape (shard_size, embedding_dim) in parallel."""

    def search_array(embeddings: FloatArray) -> SearchResult:
        return search_shard(create_in_memory_dataset(embeddings), impostors, settings)

    return concatenate_search_results(list(map_in_threads(search_array, shards)))


def concatenate_search_results(results: Sequence[SearchResult]) -> SearchResult:
    """Concatenate the shards' results, converting rows in a shard to rows in the collection."""
    face_count = sum(len(result.leader_rows) for result in results)
    combined = SearchResult(np.empty(face_count, np.int64), np.empty(face_count, bool))
    start = 0
    for result in results:
        rows = slice(start, start + len(result.leader_rows))
        combined.leader_rows[rows] = result.leader_rows + start
        combined.is_duplicate[rows] = result.is_duplicate
        start = rows.stop
    return combined
