"""The switch with which a large project's runs record only what changed.

By default, Dagster records a planned event for each partition of each selected asset. It shows a
failed run's partitions as failed until they are reported again, so every one has to be.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from face_assets.storage.file_index import FileIndex

MIN_SPARSE_SHARD_COUNT = 100  # from this fan-in, Dagster no longer tracks staleness
PLANNED_SUBSET_VARIABLE = "DAGSTER_EMIT_PARTITION_SUBSET_IN_PLANNED_EVENTS"


def build_event_environment(file_index: FileIndex) -> dict[str, str]:
    """Return the variables to add to a process that creates or executes the project's runs."""
    is_large = len(file_index.shards) >= MIN_SPARSE_SHARD_COUNT
    is_unset = PLANNED_SUBSET_VARIABLE not in os.environ
    return {PLANNED_SUBSET_VARIABLE: "true"} if is_large and is_unset else {}


@contextmanager
def set_event_environment(file_index: FileIndex) -> Iterator[None]:
    """The process may be the user's, and create runs of other assets afterwards."""
    variables = build_event_environment(file_index)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)


def are_events_sparse(shard_count: int) -> bool:
    is_enabled = os.getenv(PLANNED_SUBSET_VARIABLE, "").lower() in ("true", "1")
    return is_enabled and shard_count >= MIN_SPARSE_SHARD_COUNT
