"""The merge and prune stages on synthetic embeddings: a first run, an addition, and a full run.

usage: scale_update.py FACE_COUNT EMBEDDING_DIM [--added FRACTION] [--no-full-run]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from synthetic import write_synthetic_embeddings

from face_assets.clustering.metrics import compute_clustering_metrics
from face_assets.utils.arrays import l2_normalize, split_into_slices
from face_assets.utils.threads import limit_native_threads
from face_assets_tests.support.embedding_stages import EmbeddingProject

SHARD_SIZE = 4096


def run_benchmark(directory, face_count, embedding_dim, added, full_run):
    embeddings_path, labels_path = write_synthetic_embeddings(directory, face_count, embedding_dim)
    embeddings, labels = np.load(embeddings_path, "r"), np.load(labels_path)
    project = EmbeddingProject(directory)

    def add_faces(rows):
        for batch in split_into_slices(len(rows), SHARD_SIZE):
            shard = f"shard_{len(project.shards):06}"
            project.write_shard(shard, rows[batch], l2_normalize(embeddings[rows[batch]]))

    def measure_run(name, reuses_outputs):
        assignments = project.run_stages(reuses_outputs)
        true_labels = pl.Series(labels[assignments["number"]])
        bcubed_f = compute_clustering_metrics(assignments["cluster"], true_labels)["bcubed_f"]
        seconds = ", ".join(f"{stage} {each:.1f}" for stage, each in project.cpu_seconds.items())
        print(f"{name}: F {bcubed_f:.4f}; CPU seconds: {seconds}", flush=True)

    first_count = round(face_count * (1 - added))
    add_faces(np.arange(first_count))
    measure_run("first run", reuses_outputs=False)
    add_faces(np.arange(first_count, face_count))
    measure_run("addition", reuses_outputs=True)
    if full_run:
        measure_run("full run", reuses_outputs=False)


def parse_arguments():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("face_count", type=int)
    parser.add_argument("embedding_dim", type=int)
    parser.add_argument("--added", type=float, default=0.001)
    parser.add_argument("--full-run", action=argparse.BooleanOptionalAction, default=True)
    return parser.parse_args()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory, limit_native_threads():
        run_benchmark(Path(temporary_directory), **vars(parse_arguments()))
