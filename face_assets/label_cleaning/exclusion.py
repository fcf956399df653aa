"""Dropping everyone who appears in an excluded source, such as a test set."""

from dataclasses import replace
from typing import NamedTuple

import polars as pl
from polars import col

from face_assets.clustering.embedding_dataset import EmbeddingDataset
from face_assets.clustering.impostors import ImpostorStatistics
from face_assets.clustering.person_matching import (
    Templates,
    build_cluster_templates,
    search_templates,
)
from face_assets.label_cleaning.result import CleaningResult, drop_faces
from face_assets.schemas import EXCLUSIONS, DropReason


class ClusteredFaces(NamedTuple):
    faces: pl.DataFrame  # `face_id`, `source`, `quality`, and `cluster` or null
    embeddings: EmbeddingDataset  # uncentered, in the order of `faces`


def find_excluded_faces(
    candidates: ClusteredFaces, excluded: ClusteredFaces, impostors: ImpostorStatistics
) -> pl.DataFrame:
    """Return the EXCLUSIONS: the faces of each cluster that matches a cluster of `excluded`."""
    if not candidates.faces["cluster"].count():
        return EXCLUSIONS.create_empty()
    clusters, queries = _summarize_clusters(candidates, impostors)
    excluded_clusters, gallery = _summarize_clusters(excluded, impostors)
    matches = search_templates(queries, gallery, impostors.cosine_std, is_exhaustive=True)
    evidence = clusters.select(
        "cluster",
        "face_count",
        excluded_source=excluded_clusters["source"].gather(matches.template_indices),
        excluded_face_count=excluded_clusters["face_count"].gather(matches.template_indices),
        similarity=matches.cosines,
        threshold=matches.thresholds,
    ).filter(col("similarity") > col("threshold"))
    rows = candidates.faces.join(evidence, "cluster").sort("cluster", "source", "face_id")
    return EXCLUSIONS.conform_rows(rows)


def drop_excluded_faces(result: CleaningResult, exclusions: pl.DataFrame) -> CleaningResult:
    is_excluded = col("cluster").is_in(exclusions["cluster"].implode())
    label_assignments = result.label_assignments
    if label_assignments is not None:
        label_assignments = label_assignments.with_columns(
            identity=pl.when(~is_excluded).then("identity"),
            status=pl.when(is_excluded).then(pl.lit(DropReason.EXCLUDED.value)).otherwise("status"),
        )
    assignments = drop_faces(result.assignments, is_excluded, DropReason.EXCLUDED)
    return replace(result, assignments=assignments, label_assignments=label_assignments)


def _summarize_clusters(
    clustered: ClusteredFaces, impostors: ImpostorStatistics
) -> tuple[pl.DataFrame, Templates]:
    """Return each `cluster` with its `face_count` and best `source`, and their templates."""
    faces = clustered.faces
    _, templates = build_cluster_templates(faces["cluster"], clustered.embeddings, impostors)
    members = faces.drop_nulls("cluster")
    clusters = members.group_by("cluster").agg(
        col("source").get(col("quality").arg_max()), face_count=pl.len()
    )
    return clusters.sort("cluster"), templates
