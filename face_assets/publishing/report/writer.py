"""Writing the report's page, which has no script and needs no server or network connection."""

import shutil
from pathlib import Path
from urllib.parse import quote

import jinja2
import polars as pl

from face_assets.publishing.corrections.corrector import EmbeddingLoader
from face_assets.publishing.file_names import REPORT_DIRECTORY, REPORT_PAGE_FILE
from face_assets.publishing.manifest import CropReader
from face_assets.publishing.published_crops import is_archived_crop
from face_assets.publishing.report import charts, samples
from face_assets.publishing.run_record import RunRecord
from face_assets.publishing.source_overlap import compute_source_overlap
from face_assets.schemas import DROP_REASON_DESCRIPTIONS
from face_assets.storage.atomic import remove_path

STATIC_DIRECTORY = Path(__file__).with_name("static")
STYLE_SHEET_FILE = "report.css"
DROPPED_CROP_DIRECTORY = "rejected"
KEPT_CROP_DIRECTORY = "kept"  # copies of the crops that are published in archives
MAX_OVERLAP_SOURCE_COUNT = 100
LEGACY_FILES = ("gallery", "index.js", "report.js")  # they list names that may be forgotten


def write_report(
    dataset_directory: Path,
    manifest: pl.LazyFrame,
    run_record: RunRecord,
    read_crops: CropReader,
    load_embeddings: EmbeddingLoader | None = None,
) -> None:
    """A face for which `read_crops` yields no crop is shown by its source.

    Args:
        load_embeddings: Without it, the report has no cosine histograms.
    """
    report_directory = dataset_directory / REPORT_DIRECTORY
    for name in LEGACY_FILES:
        remove_path(report_directory / name)
    identities = samples.summarize_identities(manifest)
    gallery_faces = samples.select_gallery_faces(manifest, identities)
    drops = samples.summarize_drops(manifest)
    cosines = {}
    if load_embeddings and len(identities):
        cosines = samples.sample_cosines(manifest, identities, load_embeddings)

    dropped_faces = drops["samples"].explode().struct.unnest().drop_nulls("face_id")
    linked_crops = gallery_faces.filter(~is_archived_crop())["face_id", "crop"]
    crop_urls = {face_id: f"../{quote(crop)}" for face_id, crop in linked_crops.rows()}
    crop_urls |= _copy_crops(report_directory / DROPPED_CROP_DIRECTORY, dropped_faces, read_crops)
    if len(archived_faces := gallery_faces.filter(is_archived_crop())):
        crop_urls |= _copy_crops(report_directory / KEPT_CROP_DIRECTORY, archived_faces, read_crops)

    template_text = (STATIC_DIRECTORY / REPORT_PAGE_FILE).read_text("utf-8")
    environment = jinja2.Environment(autoescape=True)
    environment.filters["count"] = "{:,}".format
    page = environment.from_string(template_text).render(
        run=run_record,
        identity_count=len(identities),
        gallery=[faces.to_dicts() for faces in gallery_faces.partition_by("identity")],
        drops=drops.to_dicts(),
        drop_descriptions=DROP_REASON_DESCRIPTIONS,
        crop_urls=crop_urls,
        source_overlap=_list_source_overlap(manifest),
        funnel_chart=charts.build_funnel_chart(manifest),
        identity_size_chart=charts.build_identity_size_chart(identities["face_count"]),
        yaw_chart=charts.build_yaw_chart(manifest),
        face_size_chart=charts.build_face_size_chart(manifest),
        cosine_histograms=charts.build_cosine_histograms(cosines),
        cosine_tick_labels=charts.COSINE_TICK_LABELS,
    )
    (report_directory / REPORT_PAGE_FILE).write_text(page, "utf-8")
    shutil.copyfile(STATIC_DIRECTORY / STYLE_SHEET_FILE, report_directory / STYLE_SHEET_FILE)


def _list_source_overlap(manifest: pl.LazyFrame) -> list[tuple[str, list[int]]]:
    """Return each source's row of the matrix, or no rows unless there are several sources."""
    if "source_name" not in manifest.collect_schema():  # an earlier version wrote the manifest
        return []
    source_count = manifest.select(pl.col("source_name").n_unique()).collect(engine="streaming")
    if not 1 < source_count.item() <= MAX_OVERLAP_SOURCE_COUNT:
        return []
    rows = compute_source_overlap(manifest).group_by("source_name", maintain_order=True)
    return rows.agg("identity_count").rows()


def _copy_crops(directory: Path, faces: pl.DataFrame, read_crops: CropReader) -> dict[str, str]:
    """Return the relative URL of each crop in `directory`, by face id."""
    directory.mkdir(parents=True, exist_ok=True)
    for batch in read_crops(faces):
        for face_id, data in batch["face_id", "jpeg"].rows():
            (directory / f"{face_id}.jpg").write_bytes(data)
    return {path.stem: f"{directory.name}/{path.name}" for path in directory.iterdir()}
