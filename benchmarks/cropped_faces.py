"""Clean faces that were already cropped in the styles of public datasets, with no flag.

usage: cropped_faces.py TASK_DIR CLEANED_PROJECT MODELS [STYLE ...]

TASK_DIR has photos/ and truth.csv. CLEANED_PROJECT, a clean of it, supplies boxes and landmarks.
"""

import logging
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from PIL import Image
from polars import col

import face_assets
from face_assets.clustering.metrics import compute_clustering_metrics
from face_assets.extraction.alignment import estimate_transforms

PERSON_COUNT = 80
PHOTOS_PER_PERSON = 6


def crop_aligned(photo, face, width, height):
    transform = estimate_transforms(np.array([face["landmarks"]]))[0]
    scale = 112 / height
    transform = transform @ [[scale, 0, (112 - width * scale) / 2], [0, scale, 0], [0, 0, 1]]
    return photo.transform((width, height), Image.AFFINE, transform.ravel(), Image.BICUBIC)


def crop_box(photo, face, side, margin):
    """The detector's box is stretched to a square, as FaceNet's tools do."""
    box = np.array([face[name] for name in ("x1", "y1", "x2", "y2")])
    box += np.tile(box[2:] - box[:2], 2) * [-margin, -margin, margin, margin]
    return photo.crop(box.clip(0, photo.size * 2).tolist()).resize((side, side))


STYLES = {
    "uncropped": lambda photo, _face: photo,
    "aligned_96x112": lambda *source: crop_aligned(*source, 96, 112),
    "aligned_128": lambda *source: crop_aligned(*source, 128, 128),
    "aligned_224": lambda *source: crop_aligned(*source, 224, 224),
    "box_160_with_margin": lambda *source: crop_box(*source, 160, 0.12),
    "box_128": lambda *source: crop_box(*source, 128, 0),
    "box_224": lambda *source: crop_box(*source, 224, 0),
}


def select_central_faces(manifest):
    offsets = (
        col("x1") + col("x2") - col("photo_width"),
        col("y1") + col("y2") - col("photo_height"),
    )
    distance = offsets[0] ** 2 + offsets[1] ** 2
    return manifest.sort(distance, nulls_last=True).unique("source", keep="first")


def measure_style(style, faces, task_directory, models):
    with TemporaryDirectory() as directory:
        photos = Path(directory, "photos")
        photos.mkdir()
        for face in faces.iter_rows(named=True):
            photo = Image.open(task_directory / "photos" / face["source"]).convert("RGB")
            STYLES[style](photo, face).save(photos / face["source"], quality=92)
        project = face_assets.clean_photos(photos, Path(directory, "project"), models=models)
        results = select_central_faces(project.read_manifest()).join(
            faces["source", "person"], "source"
        )
    drops = dict(results["dropped"].drop_nulls().value_counts().rows())
    scores = compute_clustering_metrics(results["identity"], results["person"])
    kept_fraction = results["identity"].count() / len(results)
    print(
        f"{style:20} kept {kept_fraction:.3f}  F {scores['bcubed_f']:.3f}  {drops}",
        flush=True,
    )


def run_benchmark(task_directory, cleaned_project, models, *styles):
    task_directory = Path(task_directory)
    manifest = pl.read_parquet(Path(cleaned_project, "dataset", "manifest.parquet"))
    truth = pl.read_csv(task_directory / "truth.csv")["source", "person"]
    faces = select_central_faces(manifest).drop_nulls("identity").join(truth, "source")
    faces = faces.sort("source").filter(pl.len().over("person") >= PHOTOS_PER_PERSON)
    people = faces["person"].unique().sort().sample(PERSON_COUNT, seed=0)
    faces = (
        faces.filter(col("person").is_in(people.implode()))
        .group_by("person")
        .head(PHOTOS_PER_PERSON)
    )
    for style in styles or STYLES:
        measure_style(style, faces, task_directory, models)


if __name__ == "__main__":
    logging.disable(logging.INFO)
    run_benchmark(*sys.argv[1:])
