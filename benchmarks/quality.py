"""How well the quality score predicts recognition errors: error rate by fraction rejected.

usage: quality.py TASK BUNDLE

Half of the photos are degraded, by random amounts, and all go through the real stages. An error is
a genuine pair whose cosine is below the threshold for a false match rate of 0.001.
"""

import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
import polars as pl
from tasks import read_truth

import face_assets
from face_assets.config import QualitySettings
from face_assets.execution.cache import StageCache
from face_assets.pipeline import build_pipeline
from face_assets.schemas import EMBEDDINGS
from face_assets.storage.project_store import ProjectStore

MAX_PHOTO_COUNT = 1200
MAX_PHOTOS_PER_PERSON = 20
FALSE_MATCH_RATE = 0.001
REJECTED_FRACTIONS = (0, 0.05, 0.1, 0.2, 0.3)


def degrade_image(pixels, rng):
    """Blur, motion-blur, shrink, darken or truncate the image, each with probability 0.1."""
    amount = rng.uniform(0.1, 1)
    height, width = pixels.shape[:2]
    match rng.integers(10):
        case 0:
            return cv2.GaussianBlur(pixels, (0, 0), amount * width / 25)
        case 1:
            return cv2.blur(pixels, (1 + int(amount * width / 4), 1))
        case 2:
            scale = 0.08 / amount**0.7
            return cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        case 3:
            darkened = pixels * 0.02**amount + rng.normal(0, 1, pixels.shape)
            return darkened.clip(0, 255).astype(np.uint8)
        case 4:
            return pixels[: int(height * (1 - 0.5 * amount))]
    return pixels


def write_degraded_photos(task_directory, sources, output_directory):
    rng = np.random.default_rng(0)
    for source in sources:
        pixels = cv2.imread(task_directory / "photos" / source)
        cv2.imwrite(output_directory / source, degrade_image(pixels, rng))


def embed_largest_faces(photos_directory, project_directory, bundle_directory):
    """Return the manifest row and the unmirrored embedding of each photo's largest face."""
    disabled_limits = dict.fromkeys(QualitySettings.model_fields, 0)  # so poor faces are embedded
    project = face_assets.clean_photos(
        photos_directory,
        project_directory,
        models=bundle_directory,
        rounds=1,
        settings={"quality": disabled_limits},
    )
    embedding_stage = build_pipeline(1).rounds[0].embeddings
    output = StageCache(ProjectStore(project.root)).open_output(embedding_stage)
    embeddings = pl.concat(
        output.read_table(EMBEDDINGS, shard, ["face_id", "vector"]) for shard in output.shards
    )
    largest_faces = project.read_manifest().filter(pl.col("face_id").str.ends_with("_0"))
    return largest_faces.join(embeddings, "face_id")


def print_error_rates(faces):
    embeddings = faces["vector"].to_numpy()
    people = faces["person"].to_numpy()
    cosines = embeddings @ embeddings.T
    is_same_person = people[:, None] == people
    match_threshold = np.quantile(cosines[~is_same_person], 1 - FALSE_MATCH_RATE)
    first_rows, second_rows = np.nonzero(np.triu(is_same_person, 1))
    is_missed = cosines[first_rows, second_rows] < match_threshold

    heading = f"{len(faces)} faces; fraction rejected:"
    print(f"{heading:32}", *(f"{fraction:6.0%}" for fraction in REJECTED_FRACTIONS))
    for column in ("quality", "detector_score"):
        scores = faces[column].to_numpy()
        pair_scores = np.minimum(scores[first_rows], scores[second_rows])
        thresholds = [np.quantile(scores, fraction) for fraction in REJECTED_FRACTIONS]
        error_rates = [is_missed[pair_scores >= threshold].mean() for threshold in thresholds]
        print(f"{column:32}", *(f"{rate:6.1%}" for rate in error_rates))


def run_benchmark(task_directory, bundle_directory):
    truth = read_truth(task_directory).sort("person", "source")
    truth = truth.group_by("person", maintain_order=True).head(MAX_PHOTOS_PER_PERSON)
    truth = truth.head(MAX_PHOTO_COUNT)
    with tempfile.TemporaryDirectory() as photos, tempfile.TemporaryDirectory() as project:
        write_degraded_photos(task_directory, truth["source"], Path(photos))
        faces = embed_largest_faces(photos, project, bundle_directory)
    print_error_rates(faces.join(truth, "source"))


if __name__ == "__main__":
    run_benchmark(*map(Path, sys.argv[1:]))
