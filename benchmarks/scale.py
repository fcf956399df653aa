"""`face-assets cluster` on synthetic embeddings, beside exact search and faiss IVF with Infomap.

usage: scale.py FACE_COUNT EMBEDDING_DIM [--exact] [--peer] [--learn-to-cluster] [--set KEY=VALUE]

--exact             also clusters closed samples of the people by exact search
--peer              needs `pip install infomap`
--learn-to-cluster  uses that project's file layout: raw float32 rows, and one label a line
"""

import argparse
import resource
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from commands import COMMAND_PREFIX, measure_command
from synthetic import write_synthetic_embeddings

from face_assets.clustering.clusters import NO_CLUSTER
from face_assets.clustering.embedding_dataset import create_in_memory_dataset
from face_assets.clustering.impostor_priors import estimate_prior_from_sample
from face_assets.clustering.impostors import estimate_impostor_statistics
from face_assets.clustering.metrics import compute_clustering_metrics
from face_assets.clustering.search import search_shard
from face_assets.clustering.steps import run_merge_step, run_prune_step
from face_assets.config import ClusteringSettings
from face_assets.utils.arrays import l2_normalize, split_into_slices
from face_assets.utils.threads import limit_native_threads

SAMPLE_COUNT = 6
SAMPLE_FACE_COUNT = 12_000  # few enough for exact search


def write_learn_to_cluster_files(embeddings_path, labels_path):
    features_path, meta_path = embeddings_path.with_suffix(".bin"), labels_path.with_suffix(".meta")
    embeddings = np.load(embeddings_path, "r")
    with features_path.open("wb") as file:
        for rows in split_into_slices(len(embeddings)):
            file.write(embeddings[rows].tobytes())
    pl.DataFrame(np.load(labels_path)).write_csv(meta_path, include_header=False)
    return features_path, meta_path


def compare_with_exact_search(embeddings_path, labels_path, result_path):
    """Print F on random people with all their faces, whom exact search clusters alone.

    That search has the prior of the whole collection, but meets none of its other impostors.
    """
    embeddings, labels = np.load(embeddings_path, "r"), np.load(labels_path)
    sample = l2_normalize(embeddings[:4096])
    impostors = estimate_impostor_statistics(sample, estimate_prior_from_sample(sample))
    settings = ClusteringSettings()
    group_count = max(len(labels) // SAMPLE_FACE_COUNT, 1)
    sampled_rows, exact_identities = [], []
    for group in range(min(SAMPLE_COUNT, group_count)):
        rows = np.flatnonzero(labels % group_count == group)
        dataset = create_in_memory_dataset(l2_normalize(embeddings[rows]))
        dataset = replace(dataset, sampling_fraction=1 / group_count)
        searched = search_shard(dataset, impostors, settings.search)
        merged = run_merge_step(dataset, searched, impostors, settings)
        clusters = run_prune_step(dataset, merged, impostors, settings).inherited_cluster_indices
        sampled_rows.append(rows)
        exact_identities.append(
            pl.Series(clusters).replace(NO_CLUSTER, None) * SAMPLE_COUNT + group
        )

    rows = np.concatenate(sampled_rows)
    identities = pl.read_parquet(result_path, columns=["identity"])["identity"][rows]
    for name, predicted in (("face-assets", identities), ("exact", pl.concat(exact_identities))):
        bcubed_f = compute_clustering_metrics(predicted, pl.Series(labels[rows]))["bcubed_f"]
        print(f"{name} on {len(rows):,} sampled faces: F {bcubed_f:.4f}")


def run_benchmark(directory, face_count, embedding_dim, exact, peer, learn_to_cluster, settings):
    npy_paths = write_synthetic_embeddings(directory, face_count, embedding_dim)
    embeddings_path, labels_path = (
        write_learn_to_cluster_files(*npy_paths) if learn_to_cluster else npy_paths
    )
    arguments = [embeddings_path, "--out", directory / "clusters", "--labels", labels_path]
    arguments += ["--width", str(embedding_dim), *(f"--set={each}" for each in settings)]
    measurement = measure_command([*COMMAND_PREFIX, "cluster", *arguments, "--quiet"])
    cpu_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    print(f"face-assets: {measurement}, {cpu_seconds:.0f} CPU seconds")
    print(f"  {measurement.standard_output}", flush=True)
    if exact:
        with limit_native_threads():
            compare_with_exact_search(*npy_paths, directory / "clusters/labels.parquet")
    if peer:
        peer_script = Path(__file__).with_name("scale_peer.py")
        peer_measurement = measure_command([sys.executable, peer_script, *npy_paths])
        print(f"peer: {peer_measurement}\n  {peer_measurement.standard_output}")
        print(f"{peer_measurement.seconds / measurement.seconds:.1f} times as fast as the peer")


def parse_arguments():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("face_count", type=int)
    parser.add_argument("embedding_dim", type=int)
    for flag in ("--exact", "--peer", "--learn-to-cluster"):
        parser.add_argument(flag, action="store_true")
    parser.add_argument("--set", dest="settings", action="append", default=[])
    return parser.parse_args()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_benchmark(Path(temporary_directory), **vars(parse_arguments()))
