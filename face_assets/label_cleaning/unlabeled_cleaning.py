"""Refining the clusters of a collection that has no labels."""

from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit

from face_assets.clustering.clusters import renumber_clusters
from face_assets.clustering.embedding_dataset import EmbeddingDataset
from face_assets.clustering.impostors import ImpostorStatistics
from face_assets.config import AmcSettings
from face_assets.label_cleaning.amc.domains import Domain
from face_assets.label_cleaning.amc.predictions import DEFAULT_THRESHOLD, Predictions
from face_assets.label_cleaning.collection import build_face_collection
from face_assets.label_cleaning.cores import LabelCores
from face_assets.label_cleaning.diagnostics import compute_curves
from face_assets.label_cleaning.features import compute_features
from face_assets.label_cleaning.linear_model import compute_linear_logits
from face_assets.label_cleaning.nodes import build_nodes
from face_assets.label_cleaning.noise_detection import NoiseDetection, detect_label_noise
from face_assets.label_cleaning.result import CleaningResult, drop_faces
from face_assets.schemas import ASSIGNMENTS, DropReason

MIN_CLUSTER_SIZE = 3  # faces: of two, neither is the outlier
CONFIDENCE_THRESHOLD = 0.6  # the cleaner may drop a face only if the prune step is less confident
MAX_SCORED_FACES = 2**17  # bounds the memory, at 256 MB of 512-dimensional embeddings


def refine_clusters(
    faces: pl.DataFrame,
    embeddings: EmbeddingDataset,
    impostors: ImpostorStatistics,
    settings: AmcSettings,
    *,
    pruned_assignments: pl.DataFrame,
    cleaner_path: Path | None = None,
    real_source: Domain | None = None,
) -> CleaningResult:
    """Treat each pruned cluster as a label, and drop its low-confidence faces that are noise.

    The linear model decides, unless a cleaner or a real source is given. Beyond `MAX_SCORED_FACES`,
    only the clusters with the least confident faces are scored.

    Args:
        faces: The merge step's ASSIGNMENTS, plus `yaw` and `norm`, in the order of `embeddings`.
        pruned_assignments: The prune step's ASSIGNMENTS for the same faces, in any order.
        cleaner_path: A saved cleaner, to apply without training.
        real_source: The result of `build_real_source`, to train on.
    """
    pruned_faces = (
        faces.select("face_id", "yaw", "norm")
        .join(pruned_assignments, on="face_id", how="left", maintain_order="left")
        .with_columns(cleaner_score=None)
    )
    scored_clusters = _select_clusters(pruned_faces).implode()
    is_scored = pruned_faces["cluster"].is_in(scored_clusters).fill_null(False).to_numpy()
    members = pruned_faces.filter(is_scored)
    if members.is_empty():
        return CleaningResult(ASSIGNMENTS.conform_rows(pruned_faces))

    cluster_indices = renumber_clusters(members["cluster"].to_numpy())
    collection = build_face_collection(
        members.with_columns(cluster=cluster_indices), embeddings.select_faces(is_scored), impostors
    )
    nodes, node_indices = build_nodes(collection, np.arange(len(members)), cluster_indices)
    confidence = pl.col("confidence")
    is_confident = confidence >= confidence.max().over("cluster").clip(None, CONFIDENCE_THRESHOLD)
    is_core = members.select(is_confident).to_series().to_numpy()[nodes.face_indices]
    cores = LabelCores(nodes, is_core)
    if cleaner_path or real_source:
        detection = detect_label_noise(
            cores, settings, cleaner_path=cleaner_path, real_source=real_source
        )
    else:
        scores = expit(compute_linear_logits(compute_features(cores, nodes, cores.is_core)))
        predictions = Predictions(scores, scores > DEFAULT_THRESHOLD)
        curves = compute_curves(nodes, predictions.is_signal, model=None)
        detection = NoiseDetection(predictions, {"meta_steps": 0}, curves, cleaner=None)

    is_droppable = members["confidence"].to_numpy() < CONFIDENCE_THRESHOLD
    member_predictions = members.select(
        "face_id",
        cleaner_score=detection.predictions.scores[node_indices],
        is_noise=is_droppable & ~detection.predictions.is_signal[node_indices],
    )
    scored_faces = pruned_faces.drop("cleaner_score").join(
        member_predictions, on="face_id", how="left", maintain_order="left"
    )
    assignments = drop_faces(scored_faces, pl.col("is_noise"), DropReason.LABEL_NOISE)
    return CleaningResult(
        assignments=ASSIGNMENTS.conform_rows(assignments),
        metrics=detection.metrics,
        curves=detection.curves,
        cleaner=detection.cleaner,
    )


def _select_clusters(faces: pl.DataFrame) -> pl.Series:
    clusters = faces.drop_nulls("cluster").group_by("cluster").agg(pl.len(), pl.min("confidence"))
    clusters = clusters.filter(pl.col("len").is_between(MIN_CLUSTER_SIZE, MAX_SCORED_FACES))
    clusters = clusters.sort("confidence", "cluster")
    return clusters.filter(pl.col("len").cum_sum() <= MAX_SCORED_FACES)["cluster"]
