"""The report, in Chromium."""

import numpy as np
import polars as pl
from playwright.sync_api import expect

from face_assets.publishing.error_estimate import ErrorEstimate
from face_assets.publishing.report import samples
from face_assets.publishing.report.writer import write_report
from face_assets_tests.publishing.datasets import RUN_RECORD, publish_dataset, read_crops

MARKUP_LABEL = '<img src=x onerror=alert(1)> "é" #?%20\''


def test_the_report_is_a_read_only_summary_with_escaped_text(tmp_path, page):
    manifest = publish_dataset(tmp_path, **{MARKUP_LABEL: 18, "Bob": 2})
    is_in_archive = pl.col("identity") == "Bob"
    archived_crop = pl.col("crop").str.replace("faces/", "faces/shard_00000.zip/")
    manifest = manifest.with_columns(
        pl.when(is_in_archive).then(archived_crop).otherwise("crop"),
        pl.col("source").replace("notes.txt", "<script>alert(2)</script>.txt"),
        source_name=pl.when(pl.col("yaw") == 5).then(pl.lit("<b>")).otherwise(pl.lit("web")),
    )
    estimate = ErrorEstimate(wrong_faces=12, split_people=3)
    record = RUN_RECORD.model_copy(update={"correction_count": 1, "estimated_errors": estimate})
    write_report(tmp_path, manifest.lazy(), record, read_crops, lambda ids: np.eye(len(ids)))
    page.goto((tmp_path / "report/index.html").as_uri())

    expect(page.locator("h1")).to_have_text("20 faces of 2 identities")
    expect(page.locator(".notice")).to_contain_text("12 wrong faces, 3 split people")
    expect(page.locator(".notice")).to_contain_text("face-assets review")
    expect(page.locator("article h3")).to_have_text([MARKUP_LABEL, "Bob"])
    expect(page.get_by_text("<script>alert(2)</script>.txt")).to_be_visible()
    expect(page.locator("tr:has(.tag) td")).to_contain_text(["After corrections", "20", "2"])
    expect(page.locator(".matrix th")).to_have_text(["", "<b>", "web", "<b>", "web"])
    expect(page.locator(".matrix td")).to_have_text(["1", "1", "1", "2"])
    expect(page.locator("script, button, input")).to_have_count(0)
    expect(page.locator("article img")).to_have_count(samples.GALLERY_FACE_COUNT + 2)
    page.locator("article").last.scroll_into_view_if_needed()
    for image in page.locator("article img").all():
        expect(image).to_have_js_property("naturalWidth", 112)


def test_the_report_has_a_bounded_size_and_replaces_an_earlier_gallery(tmp_path):
    manifest = publish_dataset(tmp_path, **{f"person {index}": 2 for index in range(100)})
    (tmp_path / "report/index.js").write_text("a forgotten name")
    write_report(tmp_path, manifest.drop_nulls("identity").lazy(), RUN_RECORD, read_crops)
    page_text = (tmp_path / "report/index.html").read_text()
    assert page_text.count("<article") == samples.GALLERY_IDENTITY_COUNT
    assert "Nothing was dropped" in page_text
    assert not (tmp_path / "report/index.js").exists()
    write_report(tmp_path, manifest.filter(source="notes.txt").lazy(), RUN_RECORD, read_crops)
    assert "0 faces of 0 identities" in (tmp_path / "report/index.html").read_text()
