"""Merging the identities that show one person in different sources.

Two labels of one source are evidence of two people, so label merging is strict. Two sources give
no such evidence, and their photos often differ in kind, which lowers one person's cosine.
"""

from dataclasses import replace

import polars as pl
from polars import col

from face_assets.clustering.embedding_dataset import EmbeddingDataset
from face_assets.clustering.impostors import ImpostorStatistics
from face_assets.clustering.person_matching import build_cluster_templates, search_templates
from face_assets.label_cleaning.result import CleaningResult


def merge_across_sources(
    result: CleaningResult,
    faces: pl.DataFrame,
    embeddings: EmbeddingDataset,
    impostors: ImpostorStatistics,
    file_labels: pl.DataFrame,
) -> CleaningResult:
    """Match each source's identities, one to one, with the earlier identities that it lacks.

    Args:
        faces: `face_id`, in the order of the uncentered `embeddings`.
        file_labels: `claimed_name` and `source_index`.
    """
    labels = result.label_assignments
    if labels is None:
        return result
    label_sources = file_labels.select("source_index", name="claimed_name").unique()
    assignments = result.assignments
    for source_index in label_sources["source_index"].unique().sort()[1:]:
        identities = labels.drop_nulls("identity").join(label_sources, "name")
        identities = identities.group_by("cluster").agg(
            is_earlier=(col("source_index") < source_index).any(),
            is_current=(col("source_index") == source_index).any(),
        )
        unmatched = identities.filter(col("is_earlier") != col("is_current"))
        members = assignments["face_id", "cluster"].join(unmatched, "cluster")
        members = faces.select("face_id").join(members, "face_id", "left", maintain_order="left")
        targets = _match_identities(members, embeddings, impostors)
        is_absorbed = col("cluster").is_in(targets.keys())
        labels = labels.with_columns(
            col("cluster").replace(targets), identity=pl.when(~is_absorbed).then("identity")
        ).with_columns(col("identity").max().over("cluster"))
        assignments = assignments.with_columns(col("cluster").replace(targets))
    return replace(result, assignments=assignments, label_assignments=labels)


def _match_identities(
    faces: pl.DataFrame, embeddings: EmbeddingDataset, impostors: ImpostorStatistics
) -> dict[int, int]:
    """Return the earlier cluster that each current one joins. It takes only its best match."""
    current_clusters, earlier_clusters = (
        faces.select(pl.when(flag).then("cluster")).to_series()
        for flag in ("is_current", "is_earlier")
    )
    if not (current_clusters.count() and earlier_clusters.count()):
        return {}
    query_clusters, queries = build_cluster_templates(current_clusters, embeddings, impostors)
    gallery_clusters, gallery = build_cluster_templates(earlier_clusters, embeddings, impostors)
    matches = search_templates(queries, gallery, impostors.cosine_std, is_exhaustive=False)
    pairs = pl.DataFrame(
        {
            "cluster": query_clusters,
            "target": gallery_clusters.gather(matches.template_indices),
            "margin": matches.cosines - matches.thresholds,
        }
    )
    pairs = pairs.filter(col("margin") > 0).sort("margin", "cluster").unique("target", keep="last")
    return dict(pairs["cluster", "target"].rows())
