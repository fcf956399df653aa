"""The identity of every face of a labeled collection, or the reason for dropping it."""

import numpy as np
import polars as pl
from scipy.special import expit

from face_assets.clustering.calibration import CONFIDENCE_TEMPERATURE, build_size_features
from face_assets.label_cleaning.amc.predictions import Predictions
from face_assets.label_cleaning.cores import LabelCores
from face_assets.label_cleaning.label_merging import Identities, fit_label_calibration
from face_assets.label_cleaning.noisy_labels import NO_IDENTITY, NO_LABEL, NoisyLabels
from face_assets.schemas import ASSIGNMENTS, DropReason
from face_assets.utils.arrays import FloatArray, IntArray

# A face moves to another identity only if its cosine to that core reaches this fraction of the
# cosine expected for one person,
REASSIGNMENT_COSINE_FRACTION = 0.68
# and is within this many impostor standard deviations of its cosine to its own open-set cluster.
REASSIGNMENT_CLUSTER_MARGIN = 2


def assign_identities(cores: LabelCores, predictions: Predictions) -> tuple[IntArray, FloatArray]:
    """Return each face's identity index or NO_IDENTITY, and the confidence, shape (face_count,).

    A face that is signal keeps its label's identity. Any face that clearly shows another
    identity moves to it.
    """
    collection = cores.nodes.collection
    face_count = len(collection)
    identity_indices, confidence, assigned_cosines = _assign_signal_faces(cores, predictions)

    centroid_cosines, centroid_indices = cores.nearest_centroids
    nearest_cosines = centroid_cosines[:, 0]
    nearest_identities = centroid_indices[:, 0]
    calibration = fit_label_calibration(collection, cores.label_count)
    face_features = build_size_features(np.ones(face_count, int))
    core_features = build_size_features(cores.clusters.sizes[nearest_identities])
    expected_cosines = calibration.compute_expected_cosine(face_features, core_features)
    shared_photo_counts = np.zeros(face_count, int)
    log_odds = calibration.compute_log_odds(
        nearest_cosines, face_features, core_features, shared_photo_counts
    )
    cluster_cosines = collection.clusters.compute_leave_one_out_cosines()
    cluster_margin = REASSIGNMENT_CLUSTER_MARGIN * collection.impostor_std
    is_reassigned = (
        (nearest_identities != identity_indices)
        & (log_odds > 0)
        & (nearest_cosines >= REASSIGNMENT_COSINE_FRACTION * expected_cosines)
        & (nearest_cosines > assigned_cosines)
        & (nearest_cosines > cluster_cosines - cluster_margin)
    )
    identity_indices[is_reassigned] = nearest_identities[is_reassigned]
    confidence[is_reassigned] = expit(log_odds / CONFIDENCE_TEMPERATURE)[is_reassigned]
    return identity_indices, confidence


def build_assignments(
    noisy_labels: NoisyLabels, identities: Identities, predictions: Predictions
) -> pl.DataFrame:
    """Return an ASSIGNMENTS table, duplicates included, whose `cluster` is the identity index."""
    nodes = identities.cores.nodes
    identity_indices, confidence = assign_identities(identities.cores, predictions)
    face_indices = noisy_labels.faces["face_index"].to_numpy()
    label_indices = noisy_labels.faces["label_index"].to_numpy()
    label_identities = identities.identity_by_label[label_indices]
    faces = noisy_labels.faces.with_columns(
        label_identity=np.where(label_indices == NO_LABEL, NO_IDENTITY, label_identities),
        cluster=identity_indices[face_indices],
        confidence=confidence[face_indices],
    )
    node_scores = pl.DataFrame(
        {
            "face_index": nodes.face_indices,
            "label_identity": nodes.label_indices,
            "cleaner_score": predictions.scores,
        }
    )
    scored_faces = faces.join(
        node_scores, on=["face_index", "label_identity"], how="left", maintain_order="left"
    )
    return _add_drop_reasons(_choose_originals(scored_faces))


def build_empty_assignments(noisy_labels: NoisyLabels) -> pl.DataFrame:
    """Return the ASSIGNMENTS table of a collection without identities: every face is dropped."""
    faces = noisy_labels.faces.with_columns(
        label_identity=NO_IDENTITY, cluster=NO_IDENTITY, confidence=0.0, cleaner_score=None
    )
    return _add_drop_reasons(_choose_originals(faces))


def _assign_signal_faces(
    cores: LabelCores, predictions: Predictions
) -> tuple[IntArray, FloatArray, FloatArray]:
    """Return each face's identity, score and centroid cosine, from its closest signal node."""
    nodes = cores.nodes
    centroid_cosines = cores.compute_centroid_cosines(nodes, cores.is_core)
    node_cosines = np.where(cores.is_core, 1, centroid_cosines)
    signal_nodes = np.flatnonzero(predictions.is_signal)
    # Of several writes to one face the last one wins, so the closest node must come last.
    signal_nodes = signal_nodes[np.argsort(node_cosines[signal_nodes], kind="stable")]
    signal_faces = nodes.face_indices[signal_nodes]

    face_count = len(nodes.collection)
    identity_indices = np.full(face_count, NO_IDENTITY)
    identity_indices[signal_faces] = nodes.label_indices[signal_nodes]
    scores = np.zeros(face_count)
    scores[signal_faces] = predictions.scores[signal_nodes]
    cosines = np.full(face_count, -1.0)
    cosines[signal_faces] = node_cosines[signal_nodes]
    return identity_indices, scores, cosines


def _choose_originals(faces: pl.DataFrame) -> pl.DataFrame:
    """Rewrite `duplicate_of`, so that among copies a correctly labeled one is the original."""
    cluster = pl.col("cluster")
    is_mislabeled = (cluster != pl.col("label_identity")) | (cluster == NO_IDENTITY)
    is_duplicate = pl.col("duplicate_of").is_not_null()
    preferred_id = pl.col("face_id").sort_by(is_mislabeled, is_duplicate, "face_id").first()
    faces = faces.with_columns(original_id=preferred_id.over("face_index"))
    has_other_original = pl.col("original_id") != pl.col("face_id")
    return faces.with_columns(duplicate_of=pl.when(has_other_original).then("original_id"))


def _add_drop_reasons(faces: pl.DataFrame) -> pl.DataFrame:
    is_duplicate = pl.col("duplicate_of").is_not_null()
    is_kept = ~is_duplicate & (pl.col("cluster") != NO_IDENTITY)
    reason = (
        pl.when(is_duplicate)
        .then(pl.lit(DropReason.DUPLICATE.value))
        .when(pl.col("label_index") == NO_LABEL)
        .then(pl.lit(DropReason.UNLABELLED.value))
        .when(pl.col("label_identity") == NO_IDENTITY)
        .then(pl.lit(DropReason.NO_DOMINANT_PERSON.value))
        .otherwise(pl.lit(DropReason.LABEL_NOISE.value))
    )
    assignments = faces.with_columns(
        pl.when(is_kept).then(pl.col("cluster", "confidence")),
        dropped=pl.when(~is_kept).then(reason),
    )
    return ASSIGNMENTS.conform_rows(assignments)
