"""Clean simulated videos, and time the decoding of a long one.

usage: video.py accuracy TASK_DIR MODELS | video.py speed

TASK_DIR has photos/ of centered faces, and truth.csv. Each shot pans, rotates and blurs one photo,
so every face is at the same position across the cuts. No head turns: real footage is harder.
"""

import logging
import math
import sys
import time
from itertools import batched, chain
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import numpy as np
import polars as pl
from PIL import Image, ImageFilter
from polars import col
from tasks import read_truth

import face_assets
from face_assets.clustering.metrics import compute_clustering_metrics
from face_assets.sources.video.container import VideoContainer

PERSON_COUNT = 40
SHOTS_PER_PERSON = 3
SHOTS_PER_VIDEO = 20
SHOT_SECONDS = 4
FRAME_RATE = 10
FRAME_SIDE = 256


def write_video(path, images, size, rate, options):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate, options)
        stream.cctx.width, stream.cctx.height = size
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode(None))


def simulate_shot(photo_path):
    photo = Image.open(photo_path).convert("RGB").resize((FRAME_SIDE, FRAME_SIDE))
    for index in range(SHOT_SECONDS * FRAME_RATE):
        shift = (12 * math.sin(index / 7), 6 * math.sin(index / 5))
        image = photo.rotate(6 * math.sin(index / 9), Image.BILINEAR, translate=shift)
        yield image.filter(ImageFilter.GaussianBlur(1.5 * math.sin(index / 4) ** 2))


def measure_accuracy(task_directory, models):
    truth = read_truth(Path(task_directory)).filter(pl.len().over("person") >= SHOTS_PER_PERSON)
    people = truth["person"].unique().sort().sample(PERSON_COUNT, seed=0)
    shots = truth.filter(col("person").is_in(people.implode())).sort("source")
    shots = shots.filter(pl.int_range(pl.len()).over("person") < SHOTS_PER_PERSON)
    with TemporaryDirectory() as directory:
        videos = Path(directory, "videos")
        videos.mkdir()
        for index, names in enumerate(batched(shots["source"], SHOTS_PER_VIDEO, strict=False)):
            paths = (Path(task_directory, "photos", name) for name in names)
            images = chain.from_iterable(map(simulate_shot, paths))
            size = (FRAME_SIDE, FRAME_SIDE)
            write_video(videos / f"{index}.mp4", images, size, FRAME_RATE, {"preset": "veryfast"})
        project = face_assets.clean_photos(videos, Path(directory, "project"), models=models)
        manifest = project.read_manifest()
    video_index = col("source").str.extract(r"^(\d+)").cast(int)
    shot_index = video_index * SHOTS_PER_VIDEO + (col("timestamp") // SHOT_SECONDS).cast(int)
    is_central = ((col("x1") + col("x2")) / FRAME_SIDE - 1).abs() < 0.25
    faces = manifest.filter(is_central).with_columns(shot=shot_index)
    faces = faces.with_columns(person=pl.lit(shots["person"]).gather(col("shot")))
    kept_faces = faces.drop_nulls("identity")
    links = faces.join(faces, left_on="duplicate_of", right_on="face_id")
    print("shots", len(shots), "with a kept face", kept_faces["shot"].n_unique())
    print(
        "faces", len(faces), "kept", len(kept_faces), dict(faces["dropped"].value_counts().rows())
    )
    print("duplicates of another person", (links["person"] != links["person_right"]).sum())
    print(compute_clustering_metrics(kept_faces["identity"], kept_faces["person"]))


def measure_speed():
    """Print CPU time as a multiple of one plain decoding, for videos with a single keyframe."""
    noise = np.random.default_rng(0).integers(0, 256, (60, 200, 3), np.uint8)
    scene = Image.fromarray(noise).resize((2400, 720))
    for seconds in (10, 40):
        with TemporaryDirectory() as directory:
            path = Path(directory, "a.mp4")
            images = (scene.crop((x % 1100, 0, x % 1100 + 1280, 720)) for x in range(30 * seconds))
            options = {"preset": "superfast", "g": "9999", "sc_threshold": "0"}
            write_video(path, images, (1280, 720), 30, options)
            times = [time.process_time()]
            with av.open(str(path)) as video:
                sum(1 for _ in video.decode(video=0))
            times.append(time.process_time())
            container = VideoContainer(lambda path=path: path.open("rb"))
            members = list(container.list_members())
            times.append(time.process_time())
            for member in members:
                container.open_member(member.address)
            times.append(time.process_time())
        plain, listing, reading = np.diff(times)
        ratios = f"scan {listing / plain:.2f}x, read {reading / plain:.2f}x"
        print(f"{seconds} s of video: plain decoding {plain:.2f} s, {ratios}")


if __name__ == "__main__":
    logging.disable(logging.INFO)
    {"accuracy": measure_accuracy, "speed": measure_speed}[sys.argv[1]](*sys.argv[2:])
