"""The tables, metrics and model that label cleaning returns."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import polars as pl

from face_assets.label_cleaning.diagnostics import Curves
from face_assets.schemas import DropReason

if TYPE_CHECKING:
    from face_assets.label_cleaning.amc.model import AmcModel


@dataclass(frozen=True)
class CleaningResult:
    assignments: pl.DataFrame  # schemas.ASSIGNMENTS
    label_assignments: pl.DataFrame | None = None  # schemas.LABEL_ASSIGNMENTS; None without labels
    metrics: dict[str, float] = field(default_factory=dict)
    curves: dict[str, Curves] = field(default_factory=dict)  # by title
    cleaner: "AmcModel | None" = None  # None if no cleaner was trained or loaded


def drop_faces(assignments: pl.DataFrame, is_dropped: pl.Expr, reason: DropReason) -> pl.DataFrame:
    """Return `assignments` with the faces that match `is_dropped` dropped for `reason`."""
    is_dropped = is_dropped.fill_null(False)
    return assignments.with_columns(
        pl.when(~is_dropped).then(pl.col("cluster", "confidence")),
        dropped=pl.when(is_dropped).then(pl.lit(reason.value)).otherwise("dropped"),
    )
