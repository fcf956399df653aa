"""Check the GPU paths against the CPU, and time them beside the peer in gpu_peer.py.

usage: gpu.py TASK BUNDLE [--photos N] [--only PART ...]

TASK has photos/ and truth.csv, of centered photos of one size, such as LFW's. Each timed photo is a
blend of two of them, and each pair of people is a new person, so that few photos are duplicates.
The IResNet-50 has random weights, and uses BUNDLE's detector.
"""

import argparse
import json
import multiprocessing
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from commands import COMMAND_PREFIX
from synthetic import write_synthetic_embeddings
from tasks import read_truth

import face_assets
from face_assets.models.bundles import open_bundle
from face_assets.models.constants import CROP_SIZE
from face_assets.storage.stage_records import RECORD_FILE_NAME

TORCH_BACKEND_CODE = """
from face_assets.cli.main import run_console_script
from face_assets.models.devices import force_torch_backend
with force_torch_backend():
    run_console_script()
"""
TORCH_BACKEND_COMMAND_PREFIX = [sys.executable, "-c", TORCH_BACKEND_CODE]

PARTS = ["check", "clean", "iresnet", "training", "cluster"]
EMBEDDING_DIM = 512  # of the IResNet-50, and of the synthetic embeddings
PHOTOS_PER_PERSON = 20
MIN_PHOTOS_PER_BLENDED_PERSON = 5
CHECKED_PHOTO_COUNT = 300
CHECKED_SHARD_SIZE = 100  # several shards, so that the worker processes take part
MIN_MEDIAN_COSINE = 0.995
TRAINING_CROP_COUNT = 1000
TRAINING_FACE_COUNT = 50_000
CLUSTERED_FACE_COUNT = 1_000_000


def time_command(*arguments, prefix=None):
    """Return the seconds from process start to exit, and the standard output."""
    command = [*(prefix or COMMAND_PREFIX), *map(str, arguments)]
    start_time = time.perf_counter()
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{arguments[0]} exited with status {result.returncode}:\n{result.stderr}")
    return time.perf_counter() - start_time, result.stdout


def write_blended_person(paths_by_person, output_directory, person_index):
    rng = np.random.default_rng(person_index)
    parent_indices = rng.choice(len(paths_by_person), 2, replace=False)
    person_directory = output_directory / f"{person_index:06}"
    person_directory.mkdir(parents=True)
    for photo_index in range(PHOTOS_PER_PERSON):
        first, second = (cv2.imread(rng.choice(paths_by_person[index])) for index in parent_indices)
        blend = cv2.addWeighted(first, 0.5, second, 0.5, 0)
        cv2.imwrite(person_directory / f"{photo_index}.jpg", blend, [cv2.IMWRITE_JPEG_QUALITY, 75])


def write_blended_photos(task_directory, output_directory, photo_count):
    truth = read_truth(task_directory)
    paths_by_person = [
        [str(task_directory / "photos" / source) for source in sources]
        for sources in truth.group_by("person", maintain_order=True).agg("source")["source"]
        if len(sources) >= MIN_PHOTOS_PER_BLENDED_PERSON
    ]
    write_person = partial(write_blended_person, paths_by_person, output_directory)
    with multiprocessing.get_context("fork").Pool() as pool:
        pool.map(write_person, range(photo_count // PHOTOS_PER_PERSON))


def write_iresnet_bundle(bundle_directory, output_directory):
    import torch

    from face_assets_tests.support.networks import (
        IRESNET_BLOCK_COUNTS,
        build_iresnet,
        export_network,
    )

    output_directory.mkdir()
    shutil.copy(open_bundle(bundle_directory).detector.path, output_directory)
    torch.manual_seed(0)
    export_network(build_iresnet(IRESNET_BLOCK_COUNTS[50]), output_directory / "iresnet50.onnx")


def select_cpu_command_prefix():
    """Return the command of the CPU reference: OpenVINO, or torch if that cannot be imported."""
    probe = subprocess.run([sys.executable, "-c", "import openvino"], capture_output=True)
    return TORCH_BACKEND_COMMAND_PREFIX if probe.returncode else COMMAND_PREFIX


def extract_faces(photos_directory, bundle_directory, project_directory, *options, prefix=None):
    """Clean the photos in one round, and return the manifest joined with the embeddings."""
    arguments = [photos_directory, "--out", project_directory, "--models", bundle_directory]
    arguments += ["--rounds=1", f"--set=shard_size={CHECKED_SHARD_SIZE}", *options]
    time_command("clean", *arguments, prefix=prefix)
    project = face_assets.open_project(project_directory)
    return project.read_manifest().join(project.read_embeddings(), "face_id")


def check_against_cpu(task_directory, bundle_directory, working_directory):
    """Compare the boxes and embeddings of the default device with those of the CPU in float32."""
    sample_directory = working_directory / "sample"
    sample_directory.mkdir()
    for path in sorted((task_directory / "photos").iterdir())[:CHECKED_PHOTO_COUNT]:
        shutil.copy(path, sample_directory)

    extract_sample = partial(extract_faces, sample_directory, bundle_directory)
    gpu_faces = extract_sample(working_directory / "gpu")
    cpu_prefix = select_cpu_command_prefix()
    cpu_options = ["--set=device=cpu", "--set=precision=f32"]
    cpu_faces = extract_sample(working_directory / "cpu", *cpu_options, prefix=cpu_prefix)

    pairs = gpu_faces.join(cpu_faces, "face_id", suffix="_cpu")
    cosines = (pairs["embedding"].to_numpy() * pairs["embedding_cpu"].to_numpy()).sum(axis=1)
    median_cosine = np.median(cosines)
    max_box_shift = (pairs["x1"] - pairs["x1_cpu"]).abs().max()
    cpu_backend = "torch" if cpu_prefix is TORCH_BACKEND_COMMAND_PREFIX else "OpenVINO"
    print(
        f"GPU and CPU ({cpu_backend}): {len(gpu_faces)} and {len(cpu_faces)} faces, cosine median "
        f"{median_cosine:.5f}, minimum {cosines.min():.5f}, box shift {max_box_shift:.2f} px"
    )
    if median_cosine < MIN_MEDIAN_COSINE:
        sys.exit(f"The median cosine of GPU and CPU embeddings is below {MIN_MEDIAN_COSINE}.")


def read_stage_end_times(project_directory):
    """Return the time at which each stage wrote its last output, in that order."""
    stages_directory = project_directory / "stages"
    record_paths = stages_directory.rglob(RECORD_FILE_NAME)
    write_times = sorted((path.stat().st_mtime, path) for path in record_paths)
    return {
        path.parents[1].relative_to(stages_directory).as_posix(): write_time
        for write_time, path in write_times
    }


def time_clean(photos_directory, bundle_directory, working_directory):
    peer_script = Path(__file__).with_name("gpu_peer.py")
    peer_command = [sys.executable, peer_script, photos_directory, bundle_directory]
    peer_rate = float(subprocess.check_output(peer_command))

    project_directory = working_directory / f"project_{bundle_directory.name}"
    start_time = time.time()
    total_seconds, summary = time_command(
        "clean", photos_directory, "--out", project_directory, "--models", bundle_directory
    )
    print(summary)
    end_times = read_stage_end_times(project_directory)
    for stage_key, end_time in end_times.items():
        print(f"{stage_key} done at {end_time - start_time:.1f} s")

    print(f"{bundle_directory.name}: peer {peer_rate:,.0f} photos/s")
    photo_count = sum(1 for _ in photos_directory.rglob("*.jpg"))
    embedding_seconds = end_times["round_1/embeddings"] - start_time
    for name, seconds in (("to embeddings", embedding_seconds), ("whole clean", total_seconds)):
        rate = photo_count / seconds
        print(f"  {name}: {seconds:.1f} s, {rate:,.0f} photos/s, {rate / peer_rate:.2f} x the peer")


def encode_as_crop(photo_path):
    pixels = cv2.resize(cv2.imread(photo_path), (CROP_SIZE, CROP_SIZE))
    return cv2.imencode(".jpg", pixels)[1].tobytes()


def time_training(photos_directory, bundle_directory, working_directory):
    from face_assets.training.job import run_job, write_job
    from face_assets.training.onnx_transforms import append_mixing_layer
    from face_assets.training.training_config import get_default_config

    photo_paths = sorted(photos_directory.rglob("*.jpg"))[:TRAINING_CROP_COUNT]
    crops = [encode_as_crop(path) for path in photo_paths]
    repeated_crops = (crops[index % len(crops)] for index in range(TRAINING_FACE_COUNT))
    class_indices = np.arange(TRAINING_FACE_COUNT) // PHOTOS_PER_PERSON
    centers_shape = (class_indices.max() + 1, EMBEDDING_DIM)
    class_centers = np.random.default_rng(0).standard_normal(centers_shape, np.float32)
    recogniser = open_bundle(bundle_directory).recogniser.load_model()
    model = append_mixing_layer(recogniser, EMBEDDING_DIM)
    config = replace(get_default_config("network"), epoch_count=2)
    job_directory = working_directory / "training"
    write_job(job_directory, model, repeated_crops, class_indices, class_centers, config)

    start_time = time.perf_counter()
    losses = run_job(job_directory, process_count=1).losses
    rate = config.epoch_count * TRAINING_FACE_COUNT / (time.perf_counter() - start_time)
    print(f"whole-network training: {rate:,.0f} faces/s, loss {losses[0]:.2f} to {losses[-1]:.2f}")


def time_clustering(working_directory):
    embeddings_path, labels_path = write_synthetic_embeddings(
        working_directory / "synthetic", CLUSTERED_FACE_COUNT, EMBEDDING_DIM
    )
    seconds, output = time_command(
        "cluster", embeddings_path, "--labels", labels_path, "--out", working_directory / "clusters"
    )
    bcubed_f = json.loads(output)["bcubed_f"]
    shape = f"{CLUSTERED_FACE_COUNT:,} x {EMBEDDING_DIM}"
    print(f"cluster, {shape}: {seconds:.1f} s, BCubed F {bcubed_f}")


def run_benchmark(task_directory, bundle_directory, photo_count, parts):
    with tempfile.TemporaryDirectory() as temporary_directory:
        working_directory = Path(temporary_directory)
        photos_directory = working_directory / "photos"
        iresnet_directory = working_directory / "iresnet50"
        if {"clean", "iresnet", "training"} & set(parts):
            write_blended_photos(task_directory, photos_directory, photo_count)
        if {"iresnet", "training"} & set(parts):
            write_iresnet_bundle(bundle_directory, iresnet_directory)
        functions_by_part = {
            "check": partial(check_against_cpu, task_directory, bundle_directory),
            "clean": partial(time_clean, photos_directory, bundle_directory),
            "iresnet": partial(time_clean, photos_directory, iresnet_directory),
            "training": partial(time_training, photos_directory, iresnet_directory),
            "cluster": time_clustering,
        }
        for part in parts:
            functions_by_part[part](working_directory)


def parse_arguments():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("task_directory", metavar="TASK", type=Path)
    parser.add_argument("bundle_directory", metavar="BUNDLE", type=Path)
    parser.add_argument("--photos", dest="photo_count", type=int, default=200_000)
    parser.add_argument("--only", dest="parts", nargs="+", choices=PARTS, default=PARTS)
    return parser.parse_args()


if __name__ == "__main__":
    run_benchmark(**vars(parse_arguments()))
