"""Merge and prune on a cleaned task's stored embeddings: accuracy, confidence and ablations.

usage: clustering_accuracy.py TASK PROJECT [--ablations]
"""

import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl
from polars import col
from scipy.stats import mannwhitneyu
from tasks import read_truth

from face_assets.clustering.clusters import NO_CLUSTER, renumber_clusters
from face_assets.clustering.merge import merge_clusters
from face_assets.clustering.metrics import compute_clustering_metrics
from face_assets.clustering.prune import prune_clusters
from face_assets.clustering.search import search_shard
from face_assets.config import ClusteringSettings
from face_assets.execution.cache import StageCache
from face_assets.pipeline import build_pipeline
from face_assets.publishing.error_estimate import estimate_errors
from face_assets.storage.project_store import ProjectStore

# A constant of face_assets.clustering, and the value that replaces it.
ABLATIONS = [
    ("calibration.GENUINE_SCALE", 0.18),
    ("candidates.IMPOSTOR_PRIOR_WEIGHT", np.inf),  # no collection is large enough for hubness
    ("candidates.PLAUSIBLE_CANDIDATE_COUNT", 0),
    ("fitting.PRIOR_ITERATION_COUNT", 0),
    ("fitting.DEGREES_OF_FREEDOM_RANGE", (200, 200)),
    ("size_prior.SIZE_BANDWIDTH", 1),
    ("size_prior.PRIOR_SINGLETON_COUNT", 40),
    ("within_person_whitening.WHITENING_STRENGTH", 0),
    ("merge.WARMUP_PASS_COUNT", 0),
    ("reassignment.CERTAIN_LOG_ODDS", -1000),
]


def read_task(task_directory, project_directory):
    """Return the embedded faces, a mask of the originals, and each photo's central face."""
    store = ProjectStore(project_directory)
    embedded = StageCache(store).open_output(build_pipeline(1).rounds[0].embeddings).all_faces
    manifest = store.read_manifest()
    is_original = embedded.join_table(manifest)["duplicate_of"].is_null()
    rows = embedded.face_ids.filter(is_original).to_frame("original_id").with_row_index("row")
    horizontal_offset = col("x1") + col("x2") - col("photo_width")
    vertical_offset = col("y1") + col("y2") - col("photo_height")
    central_faces = (
        manifest.sort(horizontal_offset**2 + vertical_offset**2, nulls_last=True)
        .unique("source", keep="first")
        .select("source", "duplicate_of", original_id=pl.coalesce("duplicate_of", "face_id"))
        .join(rows, "original_id", "left")
        .join(read_truth(task_directory).drop_nulls("person"), "source")
    )
    return embedded, is_original.to_numpy(), central_faces


def cluster_faces(embedded, is_original, central_faces):
    """Return `central_faces` with their `identity` and `confidence`."""
    settings = ClusteringSettings()
    impostors = embedded.impostors
    leader_rows = search_shard(embedded.dataset, impostors, settings.search).leader_rows
    dataset = embedded.dataset.select_faces(is_original)
    dataset = dataset.apply_transform(impostors.center_embeddings).load_into_memory()
    initial_clusters = renumber_clusters(leader_rows[is_original])
    *_, last_pass = merge_clusters(dataset, initial_clusters, impostors.cosine_std, settings)
    pruned = prune_clusters(dataset, last_pass.clusters_after, impostors.cosine_std, settings)
    results = pl.DataFrame({"identity": pruned.cluster_indices, "confidence": pruned.confidence})
    results = results.with_row_index("row").filter(col("identity") != NO_CLUSTER)
    return central_faces.join(results, "row", "left")


def print_confidence_figures(faces):
    faces = faces.drop_nulls("identity").filter(col("duplicate_of").is_null())
    faces = faces.with_columns(overlap=pl.len().over("identity", "person"))
    main_person = col("person").sort_by("overlap", "person").last().over("identity")
    is_wrong = faces.select(col("person") != main_person).to_series()
    right_faces = faces.filter(~is_wrong)
    split_count = right_faces["identity"].n_unique() - right_faces["person"].n_unique()
    print(f"true: {is_wrong.sum()} wrong faces, {split_count} split people")
    print(f"estimated: {estimate_errors(faces)}")
    if is_wrong.any():
        right, wrong = right_faces["confidence"], faces.filter(is_wrong)["confidence"]
        roc_auc = mannwhitneyu(right, wrong).statistic / len(right) / len(wrong)
        print(f"area under ROC, for wrong faces: {roc_auc:.2f}")


def print_accuracy(name, faces):
    metrics = compute_clustering_metrics(faces["identity"], faces["person"])
    rounded = {key: float(np.round(value, 4)) for key, value in metrics.items()}
    print(f"{name}: {faces['identity'].drop_nulls().n_unique()} identities, {rounded}")


def run_benchmark(task_directory, project_directory, has_ablations):
    task = read_task(task_directory, project_directory)
    faces = cluster_faces(*task)
    print_accuracy("default", faces)
    print_confidence_figures(faces)
    for name, value in ABLATIONS if has_ablations else []:
        with patch(f"face_assets.clustering.{name}", value):
            print_accuracy(f"{name}={value}", cluster_faces(*task))


if __name__ == "__main__":
    run_benchmark(Path(sys.argv[1]), Path(sys.argv[2]), "--ablations" in sys.argv)
