"""Generated identity names, which are stable from run to run and are never reused."""

from pathlib import Path

import polars as pl
import pyarrow.parquet as pq
from polars import col

from face_assets.schemas import IDENTITY_REGISTRY, build_face_key
from face_assets.storage.atomic import write_atomically
from face_assets.storage.damage import report_damaged_registry

NAME_COUNT_METADATA_KEY = "names_used"
NAME_DIGITS = 6


def register_identities(faces: pl.DataFrame, registry_path: Path) -> pl.DataFrame:
    """Return the `identity` of each `cluster` of `faces`, and update the registry.

    After a merge or a split, the larger part keeps the name. Absent faces stay in the registry,
    so a person whose photos return gets the same name again.
    """
    registry, used_name_count = _read_registry(registry_path)
    faces = faces.select("cluster", face=build_face_key())
    inherited = _inherit_names(faces, registry)
    generated = _generate_names(faces.join(inherited, "cluster", "anti"), used_name_count + 1)
    identities = pl.concat([inherited, generated])

    present_rows = IDENTITY_REGISTRY.conform_rows(faces.join(identities, "cluster"))
    absent_rows = registry.join(present_rows, "face", "anti")
    metadata = {NAME_COUNT_METADATA_KEY: str(used_name_count + len(generated))}
    with write_atomically(registry_path) as temporary_path:
        pl.concat([present_rows, absent_rows]).write_parquet(temporary_path, metadata=metadata)
    return identities


def _read_registry(path: Path) -> tuple[pl.DataFrame, int]:
    """Return the rows, and the number of names that were ever generated."""
    if not path.exists():
        return IDENTITY_REGISTRY.create_empty(), 0
    with report_damaged_registry(path, "all identities are numbered again"):
        rows = pl.read_parquet(path, columns=list(IDENTITY_REGISTRY.columns), glob=False)
        metadata = pq.read_metadata(path).metadata
        return rows, int(metadata[NAME_COUNT_METADATA_KEY.encode()])


def _inherit_names(faces: pl.DataFrame, registry: pl.DataFrame) -> pl.DataFrame:
    """Offer each name to the cluster with most of its faces, which takes its largest overlap."""
    return (
        faces.join(registry, "face")
        .group_by("cluster", "identity")
        .len("overlap")
        .sort("overlap", "identity", "cluster", descending=[True, False, False])
        .filter(col("identity").is_first_distinct())
        .filter(col("cluster").is_first_distinct())
        .drop("overlap")
    )


def _generate_names(faces: pl.DataFrame, first_number: int) -> pl.DataFrame:
    """Number the clusters in order of decreasing size."""
    return (
        faces.group_by("cluster")
        .agg(face_count=pl.len(), first_key=col("face").min())
        .sort("face_count", "first_key", "cluster", descending=[True, False, False])
        .with_row_index("number", first_number)
        .select("cluster", identity="id_" + col("number").cast(pl.String).str.zfill(NAME_DIGITS))
    )
