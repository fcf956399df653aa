"""An intermediate stage's faces, in the groups that its contact sheet and its export show."""

from typing import Any

import polars as pl
from polars import col

from face_assets.execution.cache import StageCache
from face_assets.execution.stage import Stage
from face_assets.schemas import ASSIGNMENTS, QUALITY, SHARD_CLUSTERS

_GROUP_NAMES = {
    QUALITY: col("dropped").fill_null("usable"),
    SHARD_CLUSTERS: pl.format("{}_{}", "shard", "cluster"),
    ASSIGNMENTS: pl.format("folder_{}", "cluster"),  # as the asset keys call a cluster
}


def read_face_groups(cache: StageCache, stage: Stage[Any], shard: str) -> pl.DataFrame:
    """Return `face_id`, `shard` and `group`: the cluster, the quality label, or else the shard."""
    table = stage.function.main_table
    assert table
    rows = cache.open_output(stage).read_table(table, shard).with_columns(shard=pl.lit(shard))
    return rows.select("face_id", "shard", group=_GROUP_NAMES.get(table, col("shard"))).drop_nulls()
