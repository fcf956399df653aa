"""The fraction of altered copies that is detected, and how often the original is the one kept.

usage: copies.py TASK BUNDLE

Each of 400 people of TASK gives five photos. The first also gets one copy, of each kind in turn.
"""

import sys
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import polars as pl
from PIL import Image, ImageDraw
from polars import col
from tasks import read_truth

import face_assets

PERSON_COUNT = 400
PHOTOS_PER_PERSON = 5
ORIGINAL_FILE_NAME = "0.jpg"
COPY_FILE_NAME = "copy.jpg"


class Alteration(NamedTuple):
    transform_image: Callable[[Image.Image], Image.Image]
    jpeg_quality: int = 92


def add_watermark(image):
    overlay = image.copy()
    for fraction in (0.2, 0.5, 0.8):
        position = (image.width / 10, fraction * image.height)
        ImageDraw.Draw(overlay).text(position, "stock photo", "white", font_size=image.width // 7)
    return Image.blend(image, overlay, 0.5)


def crop_borders(image):
    return image.crop([round(side * fraction) for fraction in (0.07, 0.95) for side in image.size])


def scale_image(image, factor):
    return image.resize([round(side * factor) for side in image.size], Image.Resampling.LANCZOS)


ALTERATIONS = {
    "watermarked": Alteration(add_watermark),
    "grayscale": Alteration(lambda image: image.convert("L")),
    "quality 30": Alteration(lambda image: image, jpeg_quality=30),
    "cropped": Alteration(crop_borders),
    "halved": Alteration(partial(scale_image, factor=0.5)),
    "doubled": Alteration(partial(scale_image, factor=2)),
    "rotated": Alteration(lambda image: image.rotate(2, Image.Resampling.BICUBIC), jpeg_quality=70),
}


def write_photos_with_copies(task_directory, output_directory):
    """Write <kind of copy>/<person index>/<file name>."""
    truth = read_truth(task_directory).filter(pl.len().over("person") >= PHOTOS_PER_PERSON)
    sources_by_person = truth.group_by("person", maintain_order=True).agg("source")["source"]
    kinds = cycle(ALTERATIONS)
    for person_index, sources in enumerate(sources_by_person.head(PERSON_COUNT)):
        kind = next(kinds)
        person_directory = output_directory / kind / str(person_index)
        person_directory.mkdir(parents=True)
        for photo_index, source in enumerate(sources[:PHOTOS_PER_PERSON]):
            content = (task_directory / "photos" / source).read_bytes()
            (person_directory / f"{photo_index}.jpg").write_bytes(content)
        original = Image.open(person_directory / ORIGINAL_FILE_NAME).convert("RGB")
        alteration = ALTERATIONS[kind]
        copy = alteration.transform_image(original)
        copy.save(person_directory / COPY_FILE_NAME, quality=alteration.jpeg_quality)


def score_copy_detection(manifest):
    is_largest_face = col("face_id").str.ends_with("_0")
    is_usable = col("dropped").is_null() | col("duplicate_of").is_not_null()
    faces = manifest.filter(is_largest_face, is_usable).select(
        "identity",
        representative_id=pl.coalesce("duplicate_of", "face_id"),
        path_parts=col("source").str.split("/").list.to_struct(fields=["kind", "person", "file"]),
    )
    faces = faces.unnest("path_parts")
    originals = faces.filter(file=ORIGINAL_FILE_NAME)
    pairs = faces.filter(file=COPY_FILE_NAME).join(originals, "person", suffix="_original")
    scores = pairs.group_by("kind").agg(
        copy_count=pl.len(),
        detected=(col("representative_id") == col("representative_id_original")).mean(),
        original_kept=col("identity_original").is_not_null().mean(),
    )
    return scores.sort("kind")


def run_benchmark(task_directory, bundle_directory):
    with tempfile.TemporaryDirectory() as photos, tempfile.TemporaryDirectory() as output:
        write_photos_with_copies(task_directory, Path(photos))
        project = face_assets.clean_photos(photos, output, models=bundle_directory, rounds=1)
        print(score_copy_detection(project.read_manifest()))


if __name__ == "__main__":
    run_benchmark(*map(Path, sys.argv[1:]))
