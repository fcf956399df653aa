"""The faces that the report shows. Their number does not grow with the dataset."""

import numpy as np
import polars as pl
from polars import col

from face_assets.publishing.corrections.corrector import EmbeddingLoader
from face_assets.utils.arrays import FloatArray

GALLERY_IDENTITY_COUNT = 40
GALLERY_FACE_COUNT = 12  # of each identity: its least confident faces, and its most confident
SAMPLES_PER_DROP_REASON = 12
COSINE_SAMPLE_SIZE = 1500  # faces, which give 1.1 million pairs
MAX_SAMPLED_FACES_PER_IDENTITY = 8


def summarize_identities(manifest: pl.LazyFrame) -> pl.DataFrame:
    """Return each `identity` with its `face_count` and its `min_confidence`."""
    identities = manifest.drop_nulls("identity").group_by("identity")
    summary = identities.agg(face_count=pl.len(), min_confidence=col("confidence").min())
    return summary.collect(engine="streaming")


def select_gallery_faces(manifest: pl.LazyFrame, identities: pl.DataFrame) -> pl.DataFrame:
    """Return faces of the least confident identities. One face alone cannot be label noise."""
    ranked = identities.sort(col("face_count") == 1, "min_confidence", "identity")
    shown = ranked.head(GALLERY_IDENTITY_COUNT)
    faces = _read_faces(manifest, shown, "shard", "source", "crop", "confidence", "dropped")
    faces = faces.sort("confidence", "face_id", descending=True)
    rank = pl.int_range(pl.len()).over("identity")
    is_least_confident = rank + GALLERY_FACE_COUNT > pl.len().over("identity")
    return shown.join(
        faces.filter((rank == 0) | is_least_confident), "identity", maintain_order="left_right"
    )


def summarize_drops(manifest: pl.LazyFrame) -> pl.DataFrame:
    """Return each reason in `dropped`, with its `count` and its first rows as `samples`."""
    dropped_rows = manifest.drop_nulls("dropped")
    counts = dropped_rows.group_by("dropped").len("count").collect(engine="streaming")
    counts = counts.sort("count", "dropped", descending=[True, False])
    sample = pl.struct("face_id", "shard", "source", "detail", "dropped")
    samples = [
        dropped_rows.filter(dropped=reason)
        .head(SAMPLES_PER_DROP_REASON)
        .select(samples=sample.implode())
        .collect(engine="streaming")
        for reason in counts["dropped"]
    ]
    if not samples:
        return counts.with_columns(manifest.clear().select(samples=sample.implode()).collect()[:0])
    return counts.hstack(pl.concat(samples))


def sample_cosines(
    manifest: pl.LazyFrame, identities: pl.DataFrame, load_embeddings: EmbeddingLoader
) -> dict[str, FloatArray]:
    """Return the cosines of pairs within and across identities, by the histogram's legend."""
    sampled_count = col("face_count").clip(upper_bound=MAX_SAMPLED_FACES_PER_IDENTITY)
    shuffled = identities.sort(col("identity").hash())
    faces = _read_faces(manifest, shuffled.filter(sampled_count.cum_sum() <= COSINE_SAMPLE_SIZE))
    sample = faces.sort("face_id").group_by("identity").head(MAX_SAMPLED_FACES_PER_IDENTITY)
    embeddings = load_embeddings(sample["face_id"])
    cosines = embeddings @ embeddings.T
    identity_indices = sample["identity"].rank("dense").to_numpy()
    is_same_identity = identity_indices[:, None] == identity_indices
    return {
        "same identity": cosines[np.triu(is_same_identity, 1)],
        "different identities": cosines[np.triu(~is_same_identity, 1)],
    }


def _read_faces(manifest: pl.LazyFrame, identities: pl.DataFrame, *columns: str) -> pl.DataFrame:
    faces = manifest.filter(col("identity").is_in(identities["identity"].implode()))
    return faces.select("identity", "face_id", *columns).collect(engine="streaming")
