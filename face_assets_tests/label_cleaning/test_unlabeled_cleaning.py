import polars as pl

from face_assets.config import AmcSettings
from face_assets.label_cleaning import unlabeled_cleaning
from face_assets.label_cleaning.unlabeled_cleaning import refine_clusters
from face_assets.schemas import ASSIGNMENTS
from face_assets_tests.label_cleaning.synthetic import generate_inputs


def test_only_noise_with_low_confidence_is_dropped():
    faces, embeddings, impostors = generate_inputs({None: [0] * 8 + [1] * 8 + [2, 3, 4, 5]})
    pruned_assignments = faces.with_columns(
        cluster=pl.Series([0] * 8 + [1] * 8 + [0, 1, 2, 2]),
        confidence=pl.Series([0.5] + [1.0] * 15 + [0.5, 0.7, 0.5, 0.5]),
    )
    result = refine_clusters(
        faces,
        embeddings,
        impostors,
        AmcSettings(),
        pruned_assignments=ASSIGNMENTS.conform_rows(pruned_assignments).reverse(),
    )
    assignments = result.assignments
    assert assignments["face_id"].equals(faces["face_id"])
    dropped_faces = assignments.drop_nulls("dropped")["face_id", "cluster", "dropped"]
    assert dropped_faces.rows() == [("16.jpg", None, "label_noise")]
    assert assignments["cleaner_score"].is_null().arg_true().to_list() == [18, 19]
    assert result.cleaner is None


def test_clusters_of_fewer_than_three_faces_are_unchanged():
    faces, embeddings, impostors = generate_inputs({None: [0, 0, 1]})
    pruned_assignments = ASSIGNMENTS.conform_rows(faces)
    result = refine_clusters(
        faces, embeddings, impostors, AmcSettings(), pruned_assignments=pruned_assignments
    )
    assert result.assignments.equals(pruned_assignments)
    assert not result.metrics


def test_only_the_least_confident_clusters_are_scored_beyond_the_limit(monkeypatch):
    monkeypatch.setattr(unlabeled_cleaning, "MAX_SCORED_FACES", 10)
    faces, embeddings, impostors = generate_inputs({None: [0] * 8 + [1] * 8 + [2]})
    pruned_assignments = ASSIGNMENTS.conform_rows(
        faces.with_columns(
            cluster=pl.Series([0] * 8 + [1] * 9), confidence=pl.Series([1.0] * 16 + [0.5])
        )
    )
    assignments = refine_clusters(
        faces, embeddings, impostors, AmcSettings(), pruned_assignments=pruned_assignments
    ).assignments
    assert assignments["cleaner_score"].is_null().to_list() == [True] * 8 + [False] * 9
    assert assignments["dropped"].to_list() == [None] * 16 + ["label_noise"]
