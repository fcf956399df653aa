"""How many identities each pair of sources has in common."""

import polars as pl
from polars import col


def compute_source_overlap(manifest: pl.LazyFrame) -> pl.DataFrame:
    """Return `source_name`, `other_source_name` and `identity_count` for every ordered pair.

    A source's pair with itself has all of its identities. A duplicate counts for its original's
    identity, so that a photo which two sources hold makes its person shared.
    """
    kept_faces = manifest.drop_nulls("identity")
    duplicates = manifest.select("source_name", face_id="duplicate_of").drop_nulls()
    duplicates = duplicates.join(kept_faces.select("face_id", "identity"), "face_id")
    appearances = pl.concat(
        faces.select("source_name", "identity") for faces in (kept_faces, duplicates)
    ).unique()
    other_name = {"source_name": "other_source_name"}
    key = ["source_name", "other_source_name"]
    counts = (
        appearances.join(appearances.rename(other_name), "identity")
        .group_by(key)
        .len("identity_count")
    )
    names = manifest.select(col("source_name").drop_nulls().unique())
    pairs = names.join(names.rename(other_name), how="cross")
    return pairs.join(counts, key, "left").fill_null(0).sort(key).collect()
