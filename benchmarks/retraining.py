"""The gain from retraining: clean half of a task's people, and test the model on the other half.

usage: retraining.py TASK BUNDLE SEED [options of clean]
"""

import shutil
import sys
import tempfile
from pathlib import Path

import polars as pl
from commands import build_clean_command, measure_command
from held_out_verification import FALSE_ACCEPT_RATE, compute_all_pairs_tar, extract_task_crops
from tasks import read_truth

from face_assets.extraction.embedding import Recogniser
from face_assets.models.bundles import open_bundle
from face_assets.training.verification_set import embed_both_views


def measure_bundle_tar(bundle, crops, people):
    view_embeddings = embed_both_views(Recogniser(bundle.recogniser).embed_crops, crops)
    return compute_all_pairs_tar(view_embeddings.sum(axis=0), people)


def run_benchmark(task_directory, bundle_directory, seed, clean_options):
    truth = read_truth(task_directory)
    training_people = truth["person"].unique().sort().sample(fraction=0.5, seed=seed)
    is_training_photo = pl.col("person").is_in(training_people.implode())
    held_out = truth.filter(~is_training_photo)
    stock_bundle = open_bundle(bundle_directory)
    crops = extract_task_crops(task_directory, held_out["source"], stock_bundle)
    stock_tar = measure_bundle_tar(stock_bundle, crops, held_out["person"])

    with tempfile.TemporaryDirectory() as photos, tempfile.TemporaryDirectory() as project:
        for source in truth.filter(is_training_photo)["source"]:
            shutil.copy(task_directory / "photos" / source, photos)
        command = build_clean_command(photos, project, bundle_directory, *clean_options)
        measurement = measure_command(command)
        summary_lines = measurement.standard_output.splitlines()
        print(measurement, *(line for line in summary_lines if "round" in line), sep="\n")
        final_tar = stock_tar
        retrained_directory = Path(project, "dataset", "models")
        if retrained_directory.exists():
            retrained_bundle = open_bundle(retrained_directory)
            final_tar = measure_bundle_tar(retrained_bundle, crops, held_out["person"])
    gain = final_tar - stock_tar
    print(f"TAR at FAR {FALSE_ACCEPT_RATE:g}: {stock_tar:.4f} to {final_tar:.4f} ({gain:+.4f})")


if __name__ == "__main__":
    run_benchmark(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]), sys.argv[4:])
