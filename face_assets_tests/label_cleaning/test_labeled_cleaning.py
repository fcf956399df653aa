import numpy as np
import polars as pl
import pytest

from face_assets.config import AmcSettings
from face_assets.label_cleaning import collection
from face_assets.label_cleaning.labeled_cleaning import clean_labels
from face_assets.schemas import ASSIGNMENTS, LABEL_ASSIGNMENTS
from face_assets_tests.label_cleaning.synthetic import (
    generate_inputs,
    generate_noisy_labels,
    list_labels,
)


def run_cleaning(people_by_label, settings=None, **options):
    inputs = generate_inputs(people_by_label)
    labels = list_labels(people_by_label)
    return clean_labels(*inputs, settings or AmcSettings(), labels=labels, **options)


def count_errors(result, people_by_label, label_by_person):
    """Return the number of faces whose identity is not `label_by_person.get(person)`."""
    identity_by_cluster = dict(result.label_assignments["cluster", "identity"].rows())
    people = np.concatenate(list(people_by_label.values()))
    return sum(
        identity_by_cluster.get(cluster) != label_by_person.get(person)
        for cluster, person in zip(result.assignments["cluster"], people, strict=True)
    )


def get_drop_reasons(result):
    return dict(result.assignments["face_id", "dropped"].rows())


def test_labels_are_kept_merged_or_rejected_and_mislabeled_faces_are_reassigned():
    people_by_label = {
        "noisy": [0] * 8 + [1] * 5 + [20, 21, 2],  # a second person, impostors, a mislabeled face
        "clean": [2] * 6,
        "alias": [2] * 3,
        "tie": [3] * 4 + [4] * 4,
        "impostors": list(range(22, 30)),
        "single": [5],
    }
    result = run_cleaning(people_by_label)
    assert result.label_assignments["name", "cluster", "identity", "status"].rows() == [
        ("noisy", 0, "noisy", "kept"),
        ("clean", 1, "clean", "kept"),
        ("alias", 1, "clean", "merged"),
        ("tie", -1, None, "no_dominant_person"),
        ("impostors", -1, None, "no_dominant_person"),
        ("single", 2, "single", "kept"),
    ]
    assert count_errors(result, people_by_label, {0: "noisy", 2: "clean", 5: "single"}) == 0
    assert get_drop_reasons(result)["noisy/8.jpg"] == "label_noise"
    assert result.assignments.schema == ASSIGNMENTS.schema
    assert result.label_assignments.schema == LABEL_ASSIGNMENTS.schema
    assert result.metrics["names_kept"] == 3
    assert result.metrics["meta_steps"] == 0
    assert result.cleaner is None


def test_a_label_reports_another_listed_person_who_is_in_many_of_its_photos():
    people_by_label = {"first": [0] * 6 + [1] * 4, "second": [1] * 12 + [0], "tie": [0, 0, 1, 1]}
    labels = run_cleaning(people_by_label).label_assignments
    assert labels["other_cluster"].to_list() == [1, None, 1]
    assert labels["other_fraction"].to_list() == pytest.approx([0.4, None, 0.5])


def test_every_face_is_dropped_if_no_label_has_a_dominant_person():
    result = run_cleaning({"tie": [0, 0, 1, 1], "impostors": [2, 3, 4]})
    assert result.assignments["dropped"].to_list() == ["no_dominant_person"] * 7
    assert result.metrics == {"names_no_dominant_person": 2}


def test_every_face_is_dropped_if_there_is_no_label():
    result = run_cleaning({None: [0, 0, 1]})
    assert result.assignments["dropped"].to_list() == ["unlabelled"] * 3
    assert result.label_assignments.is_empty()


def test_a_face_without_a_label_is_kept_only_if_it_shows_a_labeled_person():
    reasons = get_drop_reasons(run_cleaning({"first": [0] * 5, None: [0, 1]}))
    assert reasons["0.jpg"] is None
    assert reasons["1.jpg"] == "unlabelled"


def test_a_forgotten_label_and_a_label_without_faces_get_no_identity():
    inputs = generate_inputs({"first": [0] * 4, "second": [1] * 4})
    labels = pl.Series(["empty", "first", "second"])
    result = clean_labels(*inputs, AmcSettings(), labels=labels, forgotten_labels=["first"])
    assert result.label_assignments["status"].to_list() == ["no_usable_face", "forgotten", "kept"]
    assert result.assignments["cluster"].to_list() == [None] * 4 + [0] * 4


def test_the_correctly_labeled_copy_becomes_the_original():
    people_by_label = {"first": [0] * 5 + [1], "second": [1] * 5}
    faces, embeddings, impostors = generate_inputs(people_by_label)
    original = pl.when(pl.col("face_id") == "second/0.jpg").then(pl.lit("first/5.jpg"))
    faces = faces.with_columns(duplicate_of=original)
    labels = list_labels(people_by_label)
    result = clean_labels(faces, embeddings, impostors, AmcSettings(), labels=labels)
    dropped_faces = result.assignments.drop_nulls("dropped")["face_id", "duplicate_of", "dropped"]
    assert dropped_faces.rows() == [("first/5.jpg", "second/0.jpg", "duplicate")]


def test_a_label_with_ten_thousand_faces_is_cleaned():
    people_by_label = {"large": [0] * 9000 + [1] * 700 + list(range(3, 303)), "small": [2] * 5}
    result = run_cleaning(people_by_label)
    assert count_errors(result, people_by_label, {0: "large", 2: "small"}) <= 3


def test_embeddings_in_a_temporary_file_give_the_same_result(monkeypatch, tmp_path):
    people_by_label = generate_noisy_labels(4)
    expected = run_cleaning(people_by_label).assignments
    monkeypatch.setattr(collection, "MAX_VALUES_IN_MEMORY", 0)
    inputs = generate_inputs(people_by_label)
    assert isinstance(collection.build_face_collection(*inputs, tmp_path).embeddings, np.memmap)
    assert run_cleaning(people_by_label, temporary_directory=tmp_path).assignments.equals(expected)
    assert not any(tmp_path.iterdir())


def test_by_default_the_linear_model_cleans_without_training():
    people_by_label = generate_noisy_labels(16)
    result = run_cleaning(people_by_label)
    assert result.cleaner is None
    assert count_errors(result, people_by_label, dict(enumerate(people_by_label))) <= 2


def test_cleaning_removes_the_histogram_peak_near_zero():
    histograms = run_cleaning(generate_noisy_labels(4)).curves["cosines_within_folders"]
    is_near_zero = abs(histograms.x_values) < 0.25
    assert histograms.y_values["before"][is_near_zero].sum() > 0.4
    assert histograms.y_values["after"][is_near_zero].sum() == 0
    assert histograms.y_values["after"].sum() == pytest.approx(1)


@pytest.mark.parametrize(("inputs", "step_count"), [("scores", 4), ("embeddings", 2)])
def test_a_saved_cleaner_reproduces_the_trained_scores(tmp_path, inputs, step_count):
    people_by_label = generate_noisy_labels(16)
    settings = AmcSettings(inputs=inputs, steps=step_count)
    trained = run_cleaning(people_by_label, settings)
    assert trained.metrics["meta_steps"] == step_count
    assert 0.2 < trained.metrics["link_cosine"] < 0.55
    untrained = run_cleaning(people_by_label, AmcSettings(inputs=inputs, steps=0))
    scores = trained.assignments["cleaner_score"]
    assert not np.allclose(scores, untrained.assignments["cleaner_score"])

    trained.cleaner.save_weights(tmp_path / "cleaner.pt")
    reloaded = run_cleaning(people_by_label, settings, cleaner_path=tmp_path / "cleaner.pt")
    assert reloaded.assignments.equals(trained.assignments)
    assert reloaded.metrics["meta_steps"] == 0
    if inputs == "scores":
        assert count_errors(trained, people_by_label, dict(enumerate(people_by_label))) <= 2
    else:  # these scores are still within the margin, so the adapter's loss has a gradient
        assert not np.allclose(trained.curves["adapter_curve"].y_values["threshold"], 0.5)
