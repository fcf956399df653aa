from urllib.request import urlopen
from xml.etree import ElementTree

import numpy as np

from face_assets.publishing.plots import draw_line_plot


def test_a_line_spans_the_axes_and_skips_missing_values():
    data_uri = draw_line_plot(np.arange(3.0), {"a < b": np.array([0, np.nan, 2])}, "step")
    with urlopen(data_uri) as response:
        svg = ElementTree.parse(response).getroot()
    assert svg.find(".//{*}polyline").get("points") == "0,184 420,0"
    assert {"a < b", "step", "2.00"} <= set(svg.itertext())
