"""Time and memory by stage of a whole project of aligned faces, with a null recogniser.

usage: large_project.py FACE_COUNT BUNDLE DIRECTORY [NAME=VALUE ...]

Each crop is a random texture under a barcode of its index, and the null recogniser returns that
row of a file of synthetic embeddings. The run takes the GPU path, so the main process's CPU time
is the serial part. DIRECTORY keeps the input between runs. Memory is read from Linux's /proc.
"""

import logging
import re
import shutil
import sys
import threading
import time
import zipfile
from functools import partial
from pathlib import Path
from unittest.mock import patch

import cv2
import numpy as np
from host_overhead import read_children_seconds
from synthetic import EMBEDDINGS_FILE_NAME, write_synthetic_embeddings

import face_assets
from face_assets.models.backends.remote_backend import reduce_to_proxy
from face_assets.models.constants import CROP_SIZE
from face_assets.models.devices import force_torch_backend

EMBEDDING_DIM = 128
FACES_PER_ARCHIVE = 10_000
ADDED_FRACTION = 0.001
BAR_WIDTH = 4  # px
BAR_HEIGHT = 8  # px
BIT_VALUES = 2 ** np.arange(CROP_SIZE // BAR_WIDTH)
TEXTURE_SHAPE = (14, 14)
SAMPLING_INTERVAL_SECONDS = 0.1


class NullBackend:
    fixed_batch_size = None

    def __init__(self, embeddings_path, _model, **_options):
        self._embeddings = np.load(embeddings_path, mmap_mode="r")

    def __reduce__(self):
        return reduce_to_proxy(self)

    def run_inference(self, images):
        bits = images[:, BAR_HEIGHT // 2, BAR_WIDTH // 2 :: BAR_WIDTH, 0] > 127
        return [self._embeddings[bits @ BIT_VALUES % len(self._embeddings)]]


def write_crop_archive(path, face_indices):
    rng = np.random.default_rng(face_indices.start)
    with zipfile.ZipFile(path, "w") as archive:
        for face_index in face_indices:
            texture = rng.integers(0, 256, TEXTURE_SHAPE, np.uint8)
            crop = cv2.resize(texture, (CROP_SIZE, CROP_SIZE), interpolation=cv2.INTER_CUBIC)
            crop[:BAR_HEIGHT] = 255 * ((face_index & BIT_VALUES) > 0).repeat(BAR_WIDTH)
            archive.writestr(f"{face_index}.jpg", cv2.imencode(".jpg", crop)[1].tobytes())


def write_input(directory, face_count, added_count):
    write_synthetic_embeddings(directory, face_count + added_count, EMBEDDING_DIM)
    (directory / "photos").mkdir()
    for start in range(0, face_count, FACES_PER_ARCHIVE):
        face_indices = range(start, min(start + FACES_PER_ARCHIVE, face_count))
        write_crop_archive(directory / "photos" / f"{start:09}.zip", face_indices)


class UsageTable(logging.Handler):
    """Prints a row for each step. The scheduler's log lines start the stages."""

    def __init__(self, face_count):
        super().__init__()
        self._face_count = face_count
        self._name = None
        self._peak_gigabytes = 0
        threading.Thread(target=self._sample_memory, daemon=True).start()

    def emit(self, record):
        self.start_step(f"  {record.args[0]}")

    def start_step(self, name):
        times = np.array([time.perf_counter(), time.process_time()])
        if self._name:
            seconds, cpu_seconds = times - self._start_times
            microseconds = 1e6 * cpu_seconds / self._face_count
            print(
                f"{self._name:28}{seconds:7.1f} s{microseconds:7.0f} µs of CPU a face"
                f"{self._peak_gigabytes:7.2f} GB"
            )
        self._name, self._start_times, self._peak_gigabytes = name, times, 0

    def _sample_memory(self):
        while True:
            kibibytes = re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1]
            self._peak_gigabytes = max(self._peak_gigabytes, int(kibibytes) * 1024 / 1e9)
            time.sleep(SAMPLING_INTERVAL_SECONDS)


def run_benchmark(face_count, bundle_directory, directory, settings):
    added_count = round(ADDED_FRACTION * face_count)
    if not directory.exists():
        write_input(directory, face_count, added_count)
    added_path = directory / "photos" / "added.zip"
    added_path.unlink(missing_ok=True)
    for name in ("project", "export"):
        shutil.rmtree(directory / name, ignore_errors=True)

    table = UsageTable(face_count)
    logger = logging.getLogger("face_assets.execution.scheduler")
    logger.setLevel(logging.INFO)
    logger.handlers = [table]
    options = {"models": bundle_directory, "aligned": True, "settings": settings}
    clean = partial(
        face_assets.clean_photos, directory / "photos", directory / "project", **options
    )
    create_backend = partial(NullBackend, directory / EMBEDDINGS_FILE_NAME)
    with (
        force_torch_backend(),
        patch("face_assets.extraction.embedding.create_backend", create_backend),
    ):
        table.start_step("first run")
        project = clean()
        worker_microseconds = 1e6 * read_children_seconds() / face_count
        table.start_step("unchanged run")
        clean()
        write_crop_archive(added_path, range(face_count, face_count + added_count))
        table.start_step(f"{added_count:,} added")
        clean()
        table.start_step("explain")
        project.explain_photo(f"{added_path.name}/{face_count}.jpg")
        table.start_step("export")
        project.export_dataset(directory / "export", format="recordio")
        table.start_step("forget")
        project.forget_photo(f"{added_path.name}/{face_count}.jpg")
        table.start_step(None)
    print(f"workers of the first run: {worker_microseconds:.0f} µs of CPU a face")


if __name__ == "__main__":
    changes = dict(argument.split("=", 1) for argument in sys.argv[4:])
    run_benchmark(int(sys.argv[1]), Path(sys.argv[2]), Path(sys.argv[3]), changes)
