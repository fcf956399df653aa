import shutil

import numpy as np
import pytest

from face_assets.clustering import identity_index
from face_assets.clustering.embedding_dataset import create_in_memory_dataset
from face_assets.clustering.identity_index import IdentityIndex, write_identity_index
from face_assets.clustering.impostors import estimate_impostor_statistics
from face_assets.utils.arrays import l2_normalize
from face_assets_tests.support.embeddings import generate_embeddings


@pytest.mark.parametrize("max_exact_count", [10, 10_000])
def test_matches_are_those_of_an_exact_search(monkeypatch, tmp_path, max_exact_count):
    monkeypatch.setattr(identity_index, "MAX_EXACT_IDENTITY_COUNT", max_exact_count)
    monkeypatch.setattr(identity_index, "RERANKED_COUNT", 40)
    embeddings, labels = generate_embeddings([4] * 600, embedding_dim=63)
    queries, embeddings, labels = embeddings[:3], embeddings[3:], labels[3:]
    impostors = estimate_impostor_statistics(embeddings[:300], 0)
    centered = impostors.center_embeddings(embeddings)
    centroids = l2_normalize((labels == np.arange(600)[:, None]) @ centered)

    write_identity_index(tmp_path, create_in_memory_dataset(embeddings), labels, impostors)
    index = IdentityIndex(tmp_path)
    shutil.rmtree(tmp_path)

    for query, centered_query in zip(queries, impostors.center_embeddings(queries), strict=True):
        identities, similarities, rows = zip(*index.find_identities(query, 3), strict=True)
        assert list(identities) == np.argsort(-centroids @ centered_query)[:3].tolist()
        assert np.allclose(similarities, centroids[list(identities)] @ centered_query, atol=1e-5)
        face_cosines = centered @ centered_query
        assert list(rows) == [
            np.where(labels == each, face_cosines, -1).argmax() for each in identities
        ]
    assert len(index.find_identities(queries[0], 1000)) == 600
