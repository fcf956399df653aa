"""AMC's real source domain: a noisy set, and the list of files that its cleaned edition kept."""

from collections.abc import Collection

import numpy as np
import polars as pl

from face_assets.clustering.embedding_dataset import EmbeddingDataset
from face_assets.clustering.impostors import ImpostorStatistics
from face_assets.config import AmcSettings
from face_assets.errors import InputError
from face_assets.label_cleaning.amc.domains import (
    MAX_LABEL_COUNT,
    MIN_NOISE_NODE_COUNT,
    Domain,
    build_domains,
    sample_label_mask,
)
from face_assets.label_cleaning.collection import build_face_collection
from face_assets.label_cleaning.cores import LabelCores
from face_assets.label_cleaning.label_merging import find_identities
from face_assets.label_cleaning.noisy_labels import parse_noisy_labels
from face_assets.utils.arrays import BoolArray
from face_assets.utils.group_by import factorize_keys, find_first_rows


def sample_source_labels(labels: pl.Series, settings: AmcSettings) -> pl.Series:
    """Return as many of the real source's `labels` as AMC trains on, the same ones every time."""
    if labels.is_empty():
        raise InputError(
            f"amc.source={settings.source!r} has no labels: "
            "put each person's photos in a subdirectory of their own."
        )
    return labels.filter(sample_label_mask(len(labels), MAX_LABEL_COUNT, np.random.default_rng(0)))


def build_real_source(
    faces: pl.DataFrame,
    embeddings: EmbeddingDataset,
    impostors: ImpostorStatistics,
    settings: AmcSettings,
    *,
    labels: pl.Series,
    kept_sources: pl.Series,
    forgotten_labels: Collection[str] = (),
) -> Domain:
    """Return the noisy set as a source domain, in which one face of each kept photo is signal.

    Args:
        faces: The noisy set's faces, as for `clean_labels`.
        kept_sources: The `source` of each file that the cleaned edition kept.
    """
    collection = build_face_collection(faces, embeddings, impostors)
    noisy_labels = parse_noisy_labels(faces, labels, forgotten_labels)
    identities = find_identities(collection, noisy_labels)
    if identities is not None:
        cores = identities.cores
        kept_faces = noisy_labels.faces.filter(pl.col("source").is_in(kept_sources.implode()))
        is_kept = np.isin(cores.nodes.face_indices, kept_faces["face_index"].to_numpy())
        features = build_domains(cores, settings).target.features
        source = Domain(cores.nodes, features, is_kept & _find_closest_node_per_photo(cores))
        if source.has_enough_noise:
            return source
    raise InputError(
        f"amc.source={settings.source!r} has too little noise to learn from: "
        f"amc.kept={settings.kept!r} must omit at least {MIN_NOISE_NODE_COUNT} faces "
        "from labels that have a dominant person."
    )


def _find_closest_node_per_photo(cores: LabelCores) -> BoolArray:
    """Return a mask of the node of each (label, photo) that is closest to the label's core."""
    nodes = cores.nodes
    photo_keys = factorize_keys(nodes.label_indices, nodes.photo_indices)
    cosines = cores.compute_centroid_cosines(nodes, cores.is_core)
    nodes_by_cosine = np.lexsort((-cosines, photo_keys))
    is_closest = np.zeros(len(nodes), bool)
    is_closest[nodes_by_cosine[find_first_rows(photo_keys[nodes_by_cosine])]] = True
    return is_closest
