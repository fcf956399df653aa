"""The index of `search_faces` on synthetic embeddings: the time of a query, and its recall at 1.

usage: scale_search.py FACE_COUNT EMBEDDING_DIM
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from synthetic import write_synthetic_embeddings

from face_assets.clustering import identity_index
from face_assets.clustering.embedding_dataset import create_in_memory_dataset
from face_assets.clustering.impostor_priors import estimate_prior_from_sample
from face_assets.clustering.impostors import estimate_impostor_statistics
from face_assets.utils.arrays import l2_normalize
from face_assets.utils.threads import limit_native_threads

QUERY_COUNT = 1000  # faces that are left out of the index. An eighth are of people not in it
TOP_K = 5


def run_benchmark(directory, face_count, embedding_dim):
    paths = write_synthetic_embeddings(directory, face_count + QUERY_COUNT, embedding_dim)
    embeddings, labels = l2_normalize(np.load(paths[0])), np.load(paths[1])
    queries = embeddings[face_count:]
    _, identity_indices = np.unique(labels[:face_count], return_inverse=True)
    sample = embeddings[:4096]
    impostors = estimate_impostor_statistics(sample, estimate_prior_from_sample(sample))
    index_directory = directory / "index"
    index_directory.mkdir()

    start_time = time.process_time()
    dataset = create_in_memory_dataset(embeddings[:face_count])
    identity_index.write_identity_index(index_directory, dataset, identity_indices, impostors)
    index = identity_index.IdentityIndex(index_directory)
    print(f"building: {time.process_time() - start_time:.1f} CPU seconds")

    start_time = time.process_time()
    best_identities = [index.find_identities(query, TOP_K)[0].identity_index for query in queries]
    print(f"a query: {1000 * (time.process_time() - start_time) / QUERY_COUNT:.1f} CPU ms")

    centroids = np.load(index_directory / identity_index.CENTROIDS_FILE_NAME)
    exact_identities = (impostors.center_embeddings(queries) @ centroids.T).argmax(axis=1)
    print(
        f"recall at 1 of exact search's result: {(best_identities == exact_identities).mean():.3f}"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory, limit_native_threads():
        run_benchmark(Path(temporary_directory), *map(int, sys.argv[1:]))
