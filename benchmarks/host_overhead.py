"""The CPU time that the GPU path spends outside the networks, measured without a GPU.

usage: host_overhead.py PHOTOS BUNDLE

PHOTOS is a flat directory of more than one shard of JPEG photos. A first clean records each
batch's outputs, and a second gets them back at once. A small sample's time is subtracted, so that
the figures leave out start-up, and Dagster's events for two shards.
"""

import hashlib
import logging
import os
import resource
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import cv2
import numpy as np
import simplejpeg

import face_assets
from face_assets.models.backends.openvino_backend import OpenVinoBackend
from face_assets.models.backends.remote_backend import reduce_to_proxy
from face_assets.models.devices import force_torch_backend

SAMPLE_PHOTO_COUNT = 400
FIRST_GLOBAL_STAGE = "round_1/merged_folders"


class ReplayBackend:
    """Computes a batch once. Like the torch backend, it copies its input to a staging buffer."""

    fixed_batch_size = None

    def __init__(self, model, *, batch_size=None, **options):
        self._backend = OpenVinoBackend(model, batch_size=batch_size, **options)
        self._outputs = {}
        self._staging = np.empty(2**24, np.uint8)

    def __reduce__(self):
        return reduce_to_proxy(self)

    def run_inference(self, images):
        self._staging[: images.size] = images.ravel()
        key = (images.shape, hash(images[:, 56:72:8, 40:72].tobytes()))
        if key not in self._outputs:
            self._outputs[key] = self._compute_outputs(images)
        return self._outputs[key]

    def _compute_outputs(self, images):
        batch_size = self._backend.fixed_batch_size or len(images)
        padded = np.resize(images, (len(images) + -len(images) % batch_size, *images.shape[1:]))
        batches = map(self._backend.run_inference, np.split(padded, len(padded) // batch_size))
        outputs = map(np.concatenate, zip(*batches, strict=True))
        return [output[: len(output) * len(images) // len(padded)] for output in outputs]


class StageClock(logging.Handler):
    """Notes this process's CPU time at the start of each stage."""

    def __init__(self):
        super().__init__()
        self.start_times = {}

    def emit(self, record):
        self.start_times[str(record.args[0])] = time.process_time()


class CpuSeconds(NamedTuple):
    by_stage: dict
    workers: float


def read_children_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure_clean(photos_directory, bundle_directory, **settings):
    clock = StageClock()
    logger = logging.getLogger("face_assets.execution.scheduler")
    logger.setLevel(logging.INFO)
    logger.handlers = [clock]
    with tempfile.TemporaryDirectory() as project:
        children_start = read_children_seconds()
        clock.start_times["listing"] = time.process_time()
        face_assets.clean_photos(
            photos_directory, project, models=bundle_directory, settings=settings
        )
        durations = np.diff([*clock.start_times.values(), time.process_time()])
    by_stage = dict(zip(clock.start_times, durations, strict=True))
    return CpuSeconds(by_stage, read_children_seconds() - children_start)


def measure_bare_loop(paths):
    """Return the CPU seconds a photo to read, hash and decode it, and to encode one crop."""
    start_time = time.process_time()
    for path in paths:
        content = path.read_bytes()
        hashlib.sha256(content).hexdigest()
        pixels = simplejpeg.decode_jpeg(content)
        top, left = (np.array(pixels.shape[:2]) // 2 - 56).clip(0)
        cv2.imencode(".jpg", pixels[top : top + 112, left : left + 112])
    return (time.process_time() - start_time) / len(paths)


def run_benchmark(photos_directory, bundle_directory):
    paths = sorted(photos_directory.iterdir())
    with (
        tempfile.TemporaryDirectory() as sample_directory,
        force_torch_backend(),
        patch("face_assets.extraction.embedding.create_backend", ReplayBackend),
        patch("face_assets.extraction.detection.detector.create_backend", ReplayBackend),
    ):
        for path in paths[:SAMPLE_PHOTO_COUNT]:
            os.symlink(path.resolve(), Path(sample_directory, path.name))
        for _ in ("record", "replay"):
            small = measure_clean(
                sample_directory, bundle_directory, shard_size=SAMPLE_PHOTO_COUNT // 2
            )
            large = measure_clean(photos_directory, bundle_directory)

    scale = 1e6 / (len(paths) - SAMPLE_PHOTO_COUNT)
    total = 0
    for stage, seconds in large.by_stage.items():
        if stage == FIRST_GLOBAL_STAGE:
            print(f"main process, listing to embeddings: {total:.0f} µs a photo")
        microseconds = scale * (seconds - small.by_stage.get(stage, 0))
        total += microseconds
        print(f"  {stage:26}{microseconds:6.0f} µs")
    print(f"main process, whole clean: {total:.0f} µs a photo")
    worker_microseconds = scale * (large.workers - small.workers)
    bare_microseconds = 1e6 * measure_bare_loop(paths)
    ratio = worker_microseconds / bare_microseconds
    print(f"bare loop: {bare_microseconds:.0f} µs a photo")
    print(f"workers: {worker_microseconds:.0f} µs a photo, {ratio:.1f} x the bare loop")


if __name__ == "__main__":
    run_benchmark(Path(sys.argv[1]), Path(sys.argv[2]))
