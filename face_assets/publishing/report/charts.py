"""The values of the report's charts."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl
from polars import col

from face_assets.extraction.quality import QUALITY_DROP_REASONS
from face_assets.schemas import DropReason
from face_assets.utils.arrays import FloatArray

# The lower edges of each chart's bins. The last bin has no upper edge.
IDENTITY_SIZE_EDGES = (1, 2, 3, 5, 10, 20, 50, 100, 500)  # faces
YAW_EDGES = (0, 15, 30, 45, 60, 75)  # degrees
FACE_SIZE_EDGES = (0, 32, 48, 64, 96, 128, 256)  # pixels: the square root of the box's area

COSINE_EDGES = np.linspace(-0.4, 1, 57)  # bins of 0.025
COSINE_TICK_LABELS = [f"{tenths / 10:g}" for tenths in range(-4, 11, 2)]


class Bar(NamedTuple):
    label: str
    fraction: float  # of the full length
    value: str
    note: str = ""


def build_funnel_chart(manifest: pl.LazyFrame) -> list[Bar]:
    is_face = col("face_id").is_not_null()
    is_first_row = col("source").ne_missing(col("source").shift())  # a file's rows are adjacent
    is_low_quality = col("dropped").is_in([reason.value for reason in QUALITY_DROP_REASONS])
    is_usable = is_face & ~is_low_quality.fill_null(False)
    conditions = {
        "Files": is_first_row,
        "Photos with a face": is_first_row & is_face,
        "Faces detected": is_face,
        "Usable": is_usable,
        "Not duplicates": is_usable & col("dropped").ne_missing(DropReason.DUPLICATE.value),
        "Kept": col("identity").is_not_null(),
    }
    counts = manifest.select(condition.sum().alias(name) for name, condition in conditions.items())
    return _build_count_bars(counts.collect(engine="streaming").row(0, named=True))


def build_identity_size_chart(sizes: pl.Series) -> list[Bar]:
    labels = [
        str(start) if stop == start + 1 else f"{start} to {stop - 1}"
        for start, stop in pairwise(IDENTITY_SIZE_EDGES)
    ]
    labels.append(f"{IDENTITY_SIZE_EDGES[-1]}+")
    counts = _count_in_bins(sizes, IDENTITY_SIZE_EDGES)
    return _build_count_bars(dict(zip(labels, counts, strict=True)))


def build_yaw_chart(manifest: pl.LazyFrame) -> list[Bar]:
    return _build_retention_bars(manifest, col("yaw").abs(), YAW_EDGES, "°")


def build_face_size_chart(manifest: pl.LazyFrame) -> list[Bar]:
    box_area = (col("x2") - col("x1")) * (col("y2") - col("y1"))
    return _build_retention_bars(manifest, box_area.sqrt(), FACE_SIZE_EDGES, " px")


def build_cosine_histograms(cosines: Mapping[str, FloatArray]) -> dict[str, list[float]]:
    """Return the bin heights of each series, as fractions of its peak."""
    histograms = {}
    for name, values in cosines.items():
        counts, _ = np.histogram(values, COSINE_EDGES)
        histograms[name] = (counts / counts.max(initial=1)).tolist()
    return histograms


def _count_in_bins(values: pl.Series, lower_edges: Sequence[int]) -> list[int]:
    counts, _ = np.histogram(values.to_numpy(), [*lower_edges, np.inf])
    return counts.tolist()


def _build_count_bars(counts: Mapping[str, int]) -> list[Bar]:
    largest_count = max(1, *counts.values())
    return [Bar(label, count / largest_count, f"{count:,}") for label, count in counts.items()]


def _build_retention_bars(
    manifest: pl.LazyFrame, measure: pl.Expr, edges: Sequence[int], unit: str
) -> list[Bar]:
    """Return the fraction of faces kept in each non-empty bin, not counting duplicates."""
    faces = manifest.drop_nulls("face_id").filter(col("duplicate_of").is_null(), measure >= 0)
    bin_index = pl.sum_horizontal(measure >= edge for edge in edges[1:])
    bins = faces.group_by(bin_index=bin_index)
    counts = bins.agg(kept_count=col("identity").count(), total_count=pl.len())
    labels = [f"{start} to {stop}{unit}" for start, stop in pairwise(edges)]
    labels.append(f"{edges[-1]}{unit}+")
    bars = []
    for index, kept_count, total_count in sorted(counts.collect(engine="streaming").rows()):
        fraction = kept_count / total_count
        bars.append(Bar(labels[index], fraction, f"{fraction:.1%}", f"of {total_count:,}"))
    return bars
