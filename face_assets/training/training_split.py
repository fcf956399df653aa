"""The split of a round's clusters into training faces and held-out validation faces."""

from typing import NamedTuple

import polars as pl

from face_assets.config import TrainingSettings
from face_assets.training.training_config import Depth

HELD_OUT_CLUSTER_FRACTION = 0.25
MAX_HELD_OUT_FACES = 2000  # validation builds matrices of shape (face_count, face_count)
MAX_FACES_PER_CLUSTER = 24  # so that a limit on the faces is spread over more people
MIN_TRAINING_FACES = 200
DEFAULT_MAX_TRAINING_FACES: dict[Depth, int | None] = {
    "embedding": 20_000,
    "blocks": 6_000,
    "network": None,
}
# The hexadecimal digits of a face key that serve as a random number. The minimum key of a cluster
# has small leading digits, so those are skipped.
RANDOM_DIGIT_OFFSET = 12
RANDOM_DIGIT_COUNT = 8


class TrainingDataCounts(NamedTuple):
    """The training clusters of two faces or more, and their faces."""

    person_count: int
    face_count: int


def assign_training_splits(
    faces: pl.DataFrame,
    settings: TrainingSettings,
    depth: Depth,
    *,
    hold_out: bool,
    learned_face_keys: pl.Series,
) -> pl.DataFrame:
    """Return `faces` with the columns `is_trained` and `is_held_out`. No cluster has both.

    A cluster of one face is trained on too, as an impostor for the others.

    Args:
        faces: has the columns `face`, a face key, and `cluster`, which may be null.
        hold_out: whether to hold out clusters, for lack of a verification set.
        learned_face_keys: the faces that an earlier round trained on. Their clusters cannot
            be held out.
    """
    max_faces = (
        DEFAULT_MAX_TRAINING_FACES[depth] if settings.max_faces == "auto" else settings.max_faces
    )
    cluster_roles = _assign_cluster_roles(faces, max_faces, hold_out, learned_face_keys)
    is_within_limit = pl.col("face").rank("ordinal").over("cluster") <= MAX_FACES_PER_CLUSTER
    is_trained = pl.col("is_trained") & (is_within_limit | (max_faces is None))
    is_held_out = pl.col("is_held_out") & is_within_limit
    joined = faces.join(cluster_roles, on="cluster", how="left", maintain_order="left")
    return joined.with_columns(is_trained.fill_null(False), is_held_out.fill_null(False))


def count_training_data(faces: pl.DataFrame) -> TrainingDataCounts:
    counted_faces = faces.filter("is_trained").filter(pl.len().over("cluster") > 1)
    return TrainingDataCounts(counted_faces["cluster"].n_unique(), len(counted_faces))


def describe_insufficient_data(
    counts: TrainingDataCounts, settings: TrainingSettings
) -> str | None:
    """Return why nothing can be trained, or None if the data suffices."""
    if counts.person_count >= settings.min_people and counts.face_count >= MIN_TRAINING_FACES:
        return None
    return (
        f"not trained: too little data ({counts.person_count:,} people, "
        f"{counts.face_count:,} faces; it needs {settings.min_people} and {MIN_TRAINING_FACES})"
    )


def _assign_cluster_roles(
    faces: pl.DataFrame, max_faces: int | None, hold_out: bool, learned_face_keys: pl.Series
) -> pl.DataFrame:
    """The random order derives from the keys, so a person keeps their role as a cluster grows."""
    random_digits = pl.col("face").min().str.slice(RANDOM_DIGIT_OFFSET, RANDOM_DIGIT_COUNT)
    clusters = (
        faces.drop_nulls("cluster")
        .group_by("cluster")
        .agg(
            random_value=random_digits.str.to_integer(base=16) / 16**RANDOM_DIGIT_COUNT,
            face_count=pl.len().clip(upper_bound=MAX_FACES_PER_CLUSTER),
            is_learned=pl.col("face").is_in(learned_face_keys.implode()).any(),
        )
        .sort("random_value", "cluster")
    )

    def limit_face_count(is_candidate: pl.Expr, face_limit: int) -> pl.Expr:
        return is_candidate & ((pl.col("face_count") * is_candidate).cum_sum() <= face_limit)

    is_drawn = pl.col("random_value") < HELD_OUT_CLUSTER_FRACTION
    is_held_out = limit_face_count(is_drawn & ~pl.col("is_learned") & hold_out, MAX_HELD_OUT_FACES)
    is_trained = limit_face_count(~is_held_out, max_faces) if max_faces else ~is_held_out
    return clusters.select("cluster", is_trained=is_trained, is_held_out=is_held_out)
