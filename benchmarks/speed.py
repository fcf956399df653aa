"""A whole `face-assets clean`, stage by stage, beside insightface's own loop in the same run.

usage: speed.py PHOTOS BUNDLE [--large] [options of clean]

The peer has a hand-picked detector size of 128 px or, with --large, its defaults. It only detects
and embeds, and it runs both before and after the clean, since a machine's speed drifts.
Memory is read from /proc, so this needs Linux.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from commands import build_clean_command
from insightface.app import FaceAnalysis

from face_assets.execution.cache import StageCache
from face_assets.pipeline import build_pipeline
from face_assets.storage.project_store import ProjectStore
from face_assets.storage.stage_records import RECORD_FILE_NAME

PEER_PHOTO_COUNT = 400
PEER_DETECTOR_SIZE = (128, 128)
SAMPLING_INTERVAL_SECONDS = 0.03
STAGE_END_MARGIN_SECONDS = 0.04  # over one interval, so that a short stage has a sample too


class PeerResult(NamedTuple):
    photos_per_second: float
    face_count: int
    photo_count: int


def measure_peer(photos_directory, bundle_directory, has_large_photos):
    analysis = FaceAnalysis(str(bundle_directory.resolve()), providers=["CPUExecutionProvider"])
    size_options = {} if has_large_photos else {"det_size": PEER_DETECTOR_SIZE}
    analysis.prepare(ctx_id=-1, **size_options)
    paths = sorted(photos_directory.rglob("*.jpg"))[:PEER_PHOTO_COUNT]
    analysis.get(cv2.imread(paths[0]))  # warm-up
    start_time = time.perf_counter()
    face_count = sum(len(analysis.get(cv2.imread(path))) for path in paths)
    return PeerResult(len(paths) / (time.perf_counter() - start_time), face_count, len(paths))


def sample_memory_usage(command):
    """Run the command, and return the sample times and its resident gigabytes at each."""
    sample_times = [time.time()]
    gigabytes = [0.0]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            page_count = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
            time.sleep(SAMPLING_INTERVAL_SECONDS)
            sample_times.append(time.time())
            gigabytes.append(page_count * os.sysconf("SC_PAGESIZE") / 1e9)
    if process.returncode:
        sys.exit(f"clean exited with status {process.returncode}.")
    return np.array(sample_times), np.array(gigabytes)


def read_stage_end_times(store):
    """Return the time at which each stage that ran wrote its last output, in pipeline order."""
    cache = StageCache(store)
    end_times = {}
    for stage in filter(cache.is_enabled, build_pipeline(store.settings.rounds).assets):
        output = cache.open_output(stage)
        record_paths = {output.get_directory(shard) / RECORD_FILE_NAME for shard in output.shards}
        end_times[stage.key] = max(path.stat().st_mtime for path in record_paths)
    return end_times


def print_stage_usage(end_times, sample_times, gigabytes):
    start_time = sample_times[0]
    for name, end_time in end_times.items():
        is_after_start = sample_times >= start_time
        is_before_end = sample_times <= end_time + STAGE_END_MARGIN_SECONDS
        peak_gigabytes = gigabytes[is_after_start & is_before_end].max(initial=0)
        print(f"{name:26}{end_time - start_time:7.1f} s{peak_gigabytes:7.2f} GB")
        start_time = end_time


def run_benchmark(photos_directory, bundle_directory, options):
    has_large_photos = "--large" in options
    clean_options = [option for option in options if option != "--large"]
    for path in photos_directory.rglob("*.jpg"):
        path.read_bytes()  # fills the page cache, for both programs
    peer_before = measure_peer(photos_directory, bundle_directory, has_large_photos)
    with tempfile.TemporaryDirectory() as project:
        command = build_clean_command(photos_directory, project, bundle_directory, *clean_options)
        sample_times, gigabytes = sample_memory_usage(command)
        store = ProjectStore(Path(project))
        end_times = read_stage_end_times(store) | {"checks and exit": sample_times[-1]}
        file_count = len(store.file_index.files)
        face_count = store.read_manifest(["face_id"])["face_id"].count()
    print_stage_usage(end_times, sample_times, gigabytes)

    peer = measure_peer(photos_directory, bundle_directory, has_large_photos)
    peer_rate = (peer_before.photos_per_second + peer.photos_per_second) / 2
    print(f"peer: {peer_rate:.1f} photos/s, {peer.face_count} faces in {peer.photo_count} photos")
    print(f"face-assets: {face_count} faces in {file_count} files")
    last_steps = {"to embeddings": "round_1/embeddings", "whole clean": "checks and exit"}
    for name, last_step in last_steps.items():
        seconds = end_times[last_step] - sample_times[0]
        rate = file_count / seconds
        print(f"{name}: {seconds:.1f} s, {rate:.1f} photos/s, {rate / peer_rate:.2f} x the peer")
    print(f"peak: {gigabytes.max():.2f} GB")


if __name__ == "__main__":
    run_benchmark(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
