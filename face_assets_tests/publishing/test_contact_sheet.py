import io

import pytest
from PIL import Image

from face_assets.publishing.contact_sheet import draw_contact_sheet
from face_assets_tests.publishing.datasets import encode_crop


def test_each_row_shows_up_to_ten_crops():
    rows = [("Ann", [encode_crop()] * 12), ("Bob", [encode_crop()])]
    sheet = Image.open(io.BytesIO(draw_contact_sheet(rows))).convert("L")
    assert sheet.size == (680, 112)
    last_column = [sheet.getpixel((650, top)) for top in (28, 84)]
    assert last_column == pytest.approx([128, 255], abs=3)
