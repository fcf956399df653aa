"""Synthetic inputs for label cleaning, whose open-set clusters are the true people."""

import numpy as np
import polars as pl

from face_assets.clustering.embedding_dataset import create_in_memory_dataset
from face_assets.clustering.impostors import ImpostorStatistics
from face_assets.label_cleaning.amc.domains import Domain
from face_assets.label_cleaning.collection import FaceCollection
from face_assets.label_cleaning.nodes import build_nodes
from face_assets.schemas import ASSIGNMENTS, parse_label
from face_assets_tests.support.embeddings import generate_embeddings

IMPOSTOR_STD = 0.09
QUALITY = 0.8


def generate_nodes(label_sizes, embedding_dim=8, genuine_cosine=0.6, seed=0):
    """Return nodes with one person per label."""
    embeddings, people = generate_embeddings(label_sizes, embedding_dim, genuine_cosine, seed)
    face_indices = np.arange(len(people))
    quality = np.full(len(people), QUALITY)
    yaw = np.zeros(len(people))
    norms = np.ones(len(people))
    collection = FaceCollection(embeddings, face_indices, quality, yaw, norms, people, IMPOSTOR_STD)
    nodes, _ = build_nodes(collection, face_indices, people)
    return nodes


def generate_domain(label_sizes, seed=0):
    """Return a domain with 8-dimensional embeddings as features, and random signal."""
    nodes = generate_nodes(label_sizes, seed=seed)
    is_signal = np.random.default_rng(seed).random(len(nodes)) < 0.6
    return Domain(nodes, nodes.dataset.load_embeddings(), is_signal)


def generate_inputs(people_by_label):
    """Return `faces`, with each face's true `person`, and its embeddings and impostor statistics.

    The label None stands for the files outside every directory.
    """
    people = np.concatenate(list(people_by_label.values()))
    embeddings, generated_people = generate_embeddings(np.bincount(people))
    embeddings_by_person = embeddings[np.argsort(generated_people, kind="stable")]
    embeddings[np.argsort(people, kind="stable")] = embeddings_by_person
    sources = [
        f"{label}/{number}.jpg" if label else f"{number}.jpg"
        for label, label_people in people_by_label.items()
        for number in range(len(label_people))
    ]
    assignments = pl.DataFrame(
        {"face_id": sources, "cluster": np.unique(people, return_inverse=True)[1]}
    ).with_columns(confidence=1.0, duplicate_of=None, cleaner_score=None, dropped=None)
    faces = ASSIGNMENTS.conform_rows(assignments).with_columns(
        source="face_id", yaw=0.0, norm=1.0, person=people
    )
    faces = faces.with_columns(parse_label())

    dataset = create_in_memory_dataset(embeddings, quality=np.full(len(people), QUALITY))
    center = np.zeros(dataset.embedding_dim, np.float32)
    shared_directions = np.zeros((0, dataset.embedding_dim), np.float32)
    return faces, dataset, ImpostorStatistics(0.0, IMPOSTOR_STD, center, shared_directions)


def list_labels(people_by_label):
    return pl.Series([label for label in people_by_label if label], dtype=pl.String)


def generate_noisy_labels(label_count):
    """Return labels with 8 faces of their person and 3 impostors, who are numbered from 100."""
    return {
        f"label_{person}": [person] * 8 + [100 + 3 * person + offset for offset in range(3)]
        for person in range(label_count)
    }
