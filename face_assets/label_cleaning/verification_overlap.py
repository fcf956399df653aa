"""Dropping the people who are also in the verification set, so that no model trains on them."""

from dataclasses import replace

import polars as pl

from face_assets.clustering.clusters import renumber_clusters
from face_assets.clustering.embedding_dataset import EmbeddingDataset
from face_assets.clustering.impostors import ImpostorStatistics
from face_assets.clustering.matching import match_clusters
from face_assets.label_cleaning.label_status import LabelStatus
from face_assets.label_cleaning.result import CleaningResult, drop_faces
from face_assets.schemas import DropReason
from face_assets.utils.arrays import FloatArray, l2_normalize


def drop_verification_identities(
    result: CleaningResult,
    face_ids: pl.Series,
    embeddings: EmbeddingDataset,
    impostors: ImpostorStatistics,
    verification_embeddings: FloatArray,
) -> CleaningResult:
    """Return `result` without the clusters that match an image of the verification set.

    Args:
        face_ids: The `face_id` of each row of `embeddings`.
        verification_embeddings: Of each image and its mirror image, from the same model as
            `embeddings`, shape (2, image_count, embedding_dim).
    """
    faces = face_ids.to_frame("face_id").join(
        result.assignments, on="face_id", how="left", maintain_order="left"
    )
    kept_clusters = faces["cluster"].drop_nulls()
    if kept_clusters.is_empty():
        return result
    kept_embeddings = embeddings.select_faces(faces["cluster"].is_not_null().to_numpy())
    cluster_indices = renumber_clusters(kept_clusters.to_numpy())
    queries = l2_normalize(verification_embeddings.sum(axis=0))
    is_match = match_clusters(kept_embeddings, cluster_indices, queries, impostors)
    matched_clusters = kept_clusters.unique().sort().filter(is_match)

    is_matched = pl.col("cluster").is_in(matched_clusters.implode())
    assignments = drop_faces(result.assignments, is_matched, DropReason.IN_VERIFICATION_SET)
    label_assignments = result.label_assignments
    if label_assignments is not None:
        matched_status = pl.lit(LabelStatus.IN_VERIFICATION_SET.value)
        label_assignments = label_assignments.with_columns(
            identity=pl.when(~is_matched).then("identity"),
            status=pl.when(is_matched).then(matched_status).otherwise("status"),
        )
    return replace(result, assignments=assignments, label_assignments=label_assignments)
