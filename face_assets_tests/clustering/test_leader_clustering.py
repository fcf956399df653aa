from hypothesis import given
from hypothesis import strategies as st

from face_assets.clustering.leader_clustering import assign_leaders
from face_assets_tests.support.embeddings import generate_embeddings


@given(seed=st.integers(0, 99), person_count=st.integers(0, 120), min_cosine=st.floats(0.2, 0.8))
def test_batched_assignment_equals_sequential_assignment(seed, person_count, min_cosine):
    embeddings, _ = generate_embeddings([5] * person_count, 16, seed=seed)
    indexed_rows = []
    expected_rows = []
    for row, embedding in enumerate(embeddings):
        cosines = embeddings[indexed_rows] @ embedding
        if cosines.max(initial=-1) < min_cosine:
            indexed_rows.append(row)
            expected_rows.append(row)
        else:
            expected_rows.append(indexed_rows[cosines.argmax()])
    leader_rows, _ = assign_leaders(embeddings, min_cosine)
    assert leader_rows.tolist() == expected_rows
