"""Line plots, from an SVG template, because importing matplotlib is slow."""

import base64
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import jinja2
import numpy as np

from face_assets.utils.arrays import FloatArray

TEMPLATE_PATH = Path(__file__).with_name("line_plot.svg.jinja")
TICK_FRACTIONS = np.linspace(0, 1, 5)  # of each axis
AXES_SIZE_PIXELS = (420, 184)


def draw_line_plot(
    x_values: FloatArray, series: Mapping[str, FloatArray], x_label: str, y_max: float | None = None
) -> str:
    """Return an SVG data URI. The y axis spans 0 to `y_max`, by default the largest value."""
    y_max = y_max or _find_largest_value(series)
    width, height = AXES_SIZE_PIXELS
    x_range = (x_values.min(), x_values.max())
    x_pixels = np.interp(x_values, x_range, (0, width))
    polylines = {}
    for name, y_values in series.items():
        y_pixels = np.interp(y_values, (0, y_max), (height, 0))
        points = np.column_stack([x_pixels, y_pixels])[np.isfinite(y_values)]
        polylines[name] = " ".join(f"{left:.0f},{top:.0f}" for left, top in points.tolist())
    ticks = zip(
        TICK_FRACTIONS,
        np.interp(TICK_FRACTIONS, (0, 1), x_range),
        TICK_FRACTIONS * y_max,
        strict=True,
    )
    svg = _load_template().render(
        width=width, height=height, ticks=ticks, polylines=polylines, x_label=x_label
    )
    return "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()


def _find_largest_value(series: Mapping[str, FloatArray]) -> float:
    """Return 1 if no value is finite and positive."""
    values = np.concatenate(list(series.values()))
    return float(values.max(initial=0, where=np.isfinite(values))) or 1.0


@cache
def _load_template() -> jinja2.Template:
    return jinja2.Template(TEMPLATE_PATH.read_text("utf-8"), autoescape=True)
