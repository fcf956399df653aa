"""Collections of one, two or ten people, clustered from the embeddings of a cleaned task.

usage: small_collections.py TASK PROJECT
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl
from polars import col
from tasks import read_truth

from face_assets.clustering.clusters import NO_CLUSTER
from face_assets.clustering.embedding_dataset import create_in_memory_dataset
from face_assets.clustering.impostors import DEFAULT_IMPOSTOR_COSINE, estimate_impostor_statistics
from face_assets.clustering.search import search_shard
from face_assets.clustering.steps import run_merge_step, run_prune_step
from face_assets.config import ClusteringSettings
from face_assets.execution.cache import StageCache
from face_assets.pipeline import build_pipeline
from face_assets.schemas import EMBEDDINGS
from face_assets.storage.project_store import ProjectStore

MAX_PERSON_COUNT = 150
MIN_FACES_PER_PERSON = 10
FALLBACK_MIN_FACES_PER_PERSON = 4  # for a task in which no person has MIN_FACES_PER_PERSON
SINGLETON_COUNT = 10


def read_faces_by_person(task_directory, project_directory):
    """Return a table for each person: every photo's central face, with its stock embedding."""
    store = ProjectStore(project_directory)
    output = StageCache(store).open_output(build_pipeline(1).rounds[0].embeddings)
    embeddings = pl.concat(
        output.read_table(EMBEDDINGS, shard, ["face_id", "vector"]) for shard in output.shards
    )
    horizontal_offset = col("x1") + col("x2") - col("photo_width")
    vertical_offset = col("y1") + col("y2") - col("photo_height")
    central_faces = (
        store.read_manifest()
        .join(embeddings, "face_id")
        .sort(horizontal_offset**2 + vertical_offset**2)
        .unique("source", keep="first")
    )
    faces = central_faces.join(read_truth(task_directory), "source")
    return faces.sort("person", "source").partition_by("person")


def cluster_faces(*face_tables):
    """Cluster the tables as one collection, and return the set of clusters of each table."""
    faces = pl.concat(face_tables)
    settings = ClusteringSettings()
    embeddings = faces["vector"].to_numpy()
    dataset = create_in_memory_dataset(embeddings, quality=faces["quality"].to_numpy())
    impostors = estimate_impostor_statistics(dataset.sample_embeddings(), DEFAULT_IMPOSTOR_COSINE)
    search_result = search_shard(dataset, impostors, settings.search)
    merged = run_merge_step(dataset, search_result, impostors, settings)
    pruned = run_prune_step(dataset, merged, impostors, settings)
    table_ends = np.cumsum([len(table) for table in face_tables])
    clusters_by_table = np.split(pruned.cluster_indices, table_ends[:-1])
    return [set(clusters) - {NO_CLUSTER} for clusters in clusters_by_table]


def count_clusters(*face_tables):
    return len(set.union(*cluster_faces(*face_tables)))


def score_collections(main_person, other_people):
    second_person = other_people[0]
    scores = {
        "one person gives one identity": count_clusters(main_person) == 1,
        "two people give two": count_clusters(main_person, second_person) == 2,
    }
    for photo_count in (4, 1):
        main_clusters, second_clusters = cluster_faces(main_person, second_person[:photo_count])
        has_own_cluster = bool(second_clusters - main_clusters)
        scores[f"a second person with {photo_count} photos is kept"] = has_own_cluster
    singletons = [person[:1] for person in (main_person, *other_people)]
    clusters_per_person = count_clusters(*singletons) / len(singletons)
    scores["identities per person, of ten with one photo each"] = clusters_per_person
    return scores


def run_benchmark(task_directory, project_directory):
    people = read_faces_by_person(task_directory, project_directory)
    min_face_count = MIN_FACES_PER_PERSON
    if max(map(len, people)) < min_face_count:
        min_face_count = FALLBACK_MIN_FACES_PER_PERSON
    people = [person for person in people if len(person) >= min_face_count][:MAX_PERSON_COUNT]
    scores = []
    for index, person in enumerate(people):
        others = [people[(index + offset) % len(people)] for offset in range(1, SINGLETON_COUNT)]
        scores.append(score_collections(person, others))
    for name, mean_score in pl.DataFrame(scores).mean().row(0, named=True).items():
        print(f"{name}: {mean_score:.2f}")


if __name__ == "__main__":
    run_benchmark(*map(Path, sys.argv[1:]))
