from unittest.mock import patch

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import mannwhitneyu

from face_assets.clustering import steps
from face_assets.clustering.clusters import NO_CLUSTER, renumber_clusters
from face_assets.clustering.embedding_dataset import create_in_memory_dataset
from face_assets.clustering.impostor_priors import estimate_prior_from_sample
from face_assets.clustering.impostors import estimate_impostor_statistics
from face_assets.clustering.merge import merge_clusters
from face_assets.clustering.metrics import compute_clustering_metrics
from face_assets.clustering.search import resolve_search_thresholds, search_shards
from face_assets.clustering.steps import MAX_SINGLE_SHARD_FACES, run_merge_step, run_prune_step
from face_assets.config import ClusteringSettings, SearchSettings
from face_assets.schemas import PASS_CANDIDATES
from face_assets.utils.arrays import l2_normalize, split_into_slices
from face_assets.utils.threads import limit_native_threads
from face_assets_tests.support.embeddings import generate_embeddings

LONG_TAILED_FACE_COUNTS = [1] * 150 + [2] * 40 + [5] * 20 + [20] * 8 + [100]


@pytest.fixture(autouse=True, scope="module")
def _sharded_search():
    """Keep the shards' search result even in a small collection."""
    with patch.object(steps, "MAX_SINGLE_SHARD_FACES", 0), limit_native_threads():
        yield


def run_clustering(
    embeddings, photo_indices=None, quality=None, shard_size=256, on_merge_pass=None, **values
):
    dataset = create_in_memory_dataset(embeddings, photo_indices, quality)
    settings = ClusteringSettings(**values)
    sample = dataset.sample_embeddings()
    impostors = estimate_impostor_statistics(sample, estimate_prior_from_sample(sample))
    shards = (embeddings[rows] for rows in split_into_slices(len(embeddings), shard_size))
    search_result = search_shards(shards, impostors, settings.search)
    merged = run_merge_step(dataset, search_result, impostors, settings, on_pass=on_merge_pass)
    return run_prune_step(dataset, merged, impostors, settings)


def predict_clusters(embeddings, **options):
    return run_clustering(embeddings, **options).inherited_cluster_indices


def count_duplicates(embeddings):
    return (~run_clustering(embeddings).is_original).sum()


def compute_bcubed_f(cluster_indices, labels):
    identities = pl.Series(cluster_indices).replace(NO_CLUSTER, None)
    return compute_clustering_metrics(identities, pl.Series(labels))["bcubed_f"]


def generate_similar_people(similarity):
    """Return a collection in which person 1 is shifted toward person 0."""
    embeddings, labels = generate_embeddings([12, 8] + [6] * 40)
    shift = similarity * embeddings[labels == 0].mean(axis=0)
    embeddings[labels == 1] = l2_normalize(embeddings[labels == 1] + shift)
    return embeddings, labels


@pytest.mark.parametrize(
    "face_counts",
    [[1], [3], [1, 1, 1], [2, 1], [300, 300], [500, 4], [1] * 600, [400] + [4] * 100],
    ids=lambda face_counts: f"{len(face_counts)} people, {sum(face_counts)} faces",
)
def test_extreme_size_distributions_are_recovered(face_counts):
    embeddings, labels = generate_embeddings(face_counts)
    clusters = predict_clusters(embeddings)
    # Among 500 people, one impostor pair can be as close as a genuine pair.
    allowed_merge_count = len(face_counts) // 500
    assert len(set(clusters)) >= len(face_counts) - allowed_merge_count
    assert compute_bcubed_f(clusters, labels) >= 1 - allowed_merge_count / len(labels)


@pytest.mark.parametrize("face_count", [12, 700])
def test_one_person_whose_photos_vary_in_quality_is_one_cluster(face_count):
    directions, _ = generate_embeddings([1] * (face_count + 1))
    person_center = directions[0]
    noise = directions[1:]
    noise[:, :16] *= 4  # pose and lighting occupy few dimensions
    noise_scales = np.random.default_rng(0).uniform(0.5, 1.2, (face_count, 1)).astype(np.float32)
    embeddings = l2_normalize(person_center + noise_scales * l2_normalize(noise))
    assert len(set(predict_clusters(embeddings))) == 1


@pytest.mark.parametrize(
    ("embedding_dim", "genuine_cosine"), [(128, 0.6), (128, 0.85), (512, 0.35), (64, 0.75)]
)
@pytest.mark.parametrize(("signature", "min_bcubed_f"), [("mean", 0.99), ("sampled", 0.9)])
def test_automatic_thresholds_adapt_to_the_genuine_cosine(
    embedding_dim, genuine_cosine, signature, min_bcubed_f
):
    embeddings, labels = generate_embeddings(LONG_TAILED_FACE_COUNTS, embedding_dim, genuine_cosine)
    clusters = predict_clusters(embeddings, signature=signature)
    assert compute_bcubed_f(clusters, labels) > min_bcubed_f


@pytest.mark.parametrize(("embedding_dim", "genuine_cosine"), [(128, 0.7), (512, 0.3)])
def test_a_common_offset_is_removed(embedding_dim, genuine_cosine):
    embeddings, labels = generate_embeddings(LONG_TAILED_FACE_COUNTS, embedding_dim, genuine_cosine)
    shifted = l2_normalize(embeddings + np.float32(1.7 / embedding_dim**0.5))
    assert compute_bcubed_f(predict_clusters(shifted), labels) > 0.99


@pytest.mark.parametrize(
    ("outlier_quality", "has_shared_photos", "other_person_count", "expected_cluster_count"),
    [
        pytest.param(0.5, False, 0, 1, id="low quality"),
        pytest.param(1, False, 0, 2, id="high quality"),
        pytest.param(0.5, True, 0, 2, id="in the dominant person's photos"),
        pytest.param(0.5, False, 10, 12, id="among other people"),
    ],
)
def test_an_outlier_cluster_is_kept_only_with_evidence_of_another_person(
    outlier_quality, has_shared_photos, other_person_count, expected_cluster_count
):
    embeddings, labels = generate_embeddings([12, 3] + [1] * other_person_count, 512)
    photo_indices = np.arange(len(labels))
    if has_shared_photos:
        photo_indices[labels == 1] = photo_indices[labels == 0][:3]
    quality = np.where(labels == 1, outlier_quality, 1).astype(np.float32)
    clusters = predict_clusters(embeddings, photo_indices=photo_indices, quality=quality)
    assert len(set(clusters) - {NO_CLUSTER}) == expected_cluster_count


def test_singletons_that_form_half_of_a_small_collection_are_kept():
    embeddings, _ = generate_embeddings([6] + [1] * 6, 512)
    assert len(set(predict_clusters(embeddings))) == 7


@pytest.mark.parametrize(("genuine_cosine", "expected_duplicate_count"), [(0.6, 10), (0.85, 0)])
def test_the_micro_threshold_follows_the_genuine_distance(genuine_cosine, expected_duplicate_count):
    embeddings, _ = generate_embeddings([5] * 60, genuine_cosine=genuine_cosine)
    noise, _ = generate_embeddings([1] * 20, seed=1)
    copies = l2_normalize(embeddings[:10] + 0.15 * noise[:10])
    similar_photos = l2_normalize(embeddings[10:20] + 0.33 * noise[10:])
    assert count_duplicates(np.concatenate([embeddings, copies])) == 10
    duplicate_count = count_duplicates(np.concatenate([embeddings, similar_photos]))
    assert duplicate_count == expected_duplicate_count


def test_ten_thousand_copies_have_one_original():
    embeddings, labels = generate_embeddings([5] * 20)
    rows = np.concatenate([np.zeros(10_000, int), np.arange(100)])
    rows = np.random.default_rng(0).permutation(rows)
    assignments = run_clustering(embeddings[rows])
    assert assignments.is_original.sum() == 100
    assert compute_bcubed_f(assignments.inherited_cluster_indices, labels[rows]) == 1


def test_altered_copies_of_one_photo_do_not_lower_the_micro_threshold():
    embeddings, _ = generate_embeddings([5] * 20)
    copies, _ = generate_embeddings([3000], genuine_cosine=0.94, seed=1)
    sample = create_in_memory_dataset(np.concatenate([embeddings, copies])).sample_embeddings()
    impostors = estimate_impostor_statistics(sample, prior_mean_cosine=0.05)
    assert resolve_search_thresholds(impostors, SearchSettings()).micro_threshold > 0.06


def test_faces_interpolated_between_two_people_do_not_merge_them():
    embeddings, labels = generate_embeddings([40, 40] + [5] * 20)
    weights = np.linspace(0.3, 0.7, 6, dtype=np.float32)[:, None]
    first_faces = embeddings[labels == 0][:6]
    second_faces = embeddings[labels == 1][:6]
    interpolated = l2_normalize(weights * first_faces + (1 - weights) * second_faces)
    clusters = predict_clusters(np.concatenate([embeddings, interpolated]))
    assert compute_bcubed_f(clusters[: len(labels)], labels) > 0.98


def test_shared_photos_prevent_merging_similar_people():
    embeddings, labels = generate_similar_people(0.62)
    photo_indices = np.arange(len(labels))
    photo_indices[labels == 1] = photo_indices[labels == 0][:8]
    assert len(set(predict_clusters(embeddings)[labels < 2])) == 1
    assert compute_bcubed_f(predict_clusters(embeddings, photo_indices=photo_indices), labels) == 1


def test_a_collage_does_not_split_a_person():
    embeddings, labels = generate_embeddings([12] + [6] * 40)
    photo_indices = np.arange(len(labels))
    collage_rows = np.flatnonzero(labels == 0)[:4]
    photo_indices[collage_rows] = collage_rows[0]
    assert compute_bcubed_f(predict_clusters(embeddings, photo_indices=photo_indices), labels) == 1


def test_prune_deletes_the_smaller_of_two_close_clusters():
    embeddings, labels = generate_similar_people(0.4)
    clusters = predict_clusters(embeddings, merge={"threshold": 0.5}, prune={"threshold": 0.65})
    assert np.array_equal(clusters == NO_CLUSTER, labels == 1)


def test_a_fixed_threshold_decays_until_the_pass_limit():
    embeddings, _ = generate_embeddings(LONG_TAILED_FACE_COUNTS)
    descriptions = []
    run_clustering(
        embeddings,
        merge={"threshold": 0.45, "decay": 0.02, "max_passes": 3},
        on_merge_pass=lambda merge_pass, _: descriptions.append(merge_pass.describe_thresholds()),
    )
    thresholds = [description["threshold_1_to_10_faces"] for description in descriptions]
    assert thresholds == pytest.approx([0.45, 0.43, 0.41])


def test_the_candidate_table_lists_each_merge_and_no_padding():
    embeddings, _ = generate_embeddings([3, 3])
    passes = []
    run_clustering(
        embeddings, shard_size=1, on_merge_pass=lambda merge_pass, _: passes.append(merge_pass)
    )
    table = passes[0].build_candidate_table()
    merges = table.filter("is_applied")
    assert table.schema == PASS_CANDIDATES.schema
    assert len(table) == 6 * 5
    assert len(merges) == 6 - len(set(passes[0].clusters_after)) > 0
    assert (merges["distance"] < merges["threshold"]).all()


def test_reassignment_corrects_a_loose_search_threshold():
    embeddings, labels = generate_embeddings([10] * 30)
    search = {"small_threshold": 0.74}
    unmerged_clusters = predict_clusters(embeddings, search=search, merge={"max_passes": 0})
    assert compute_bcubed_f(unmerged_clusters, labels) < 0.95
    assert compute_bcubed_f(predict_clusters(embeddings, search=search), labels) > 0.99


def test_results_are_deterministic_and_robust_to_order_and_shard_size():
    embeddings, labels = generate_embeddings(LONG_TAILED_FACE_COUNTS, genuine_cosine=0.5)
    order = np.random.default_rng(1).permutation(len(labels))
    clusters = predict_clusters(embeddings)
    shuffled_clusters = predict_clusters(embeddings[order], shard_size=50)
    assert compute_bcubed_f(shuffled_clusters, clusters[order]) > 0.997
    assert np.array_equal(predict_clusters(embeddings), clusters)


def test_a_small_collection_is_invariant_to_order_and_shard_size(monkeypatch):
    monkeypatch.setattr(steps, "MAX_SINGLE_SHARD_FACES", MAX_SINGLE_SHARD_FACES)
    embeddings, labels = generate_embeddings([1] * 100 + [6] * 100, genuine_cosine=0.36)
    order = np.random.default_rng(1).permutation(len(labels))
    clusters = predict_clusters(embeddings)[order]
    shuffled_clusters = predict_clusters(embeddings[order], shard_size=20)
    cluster_pairs = set(zip(clusters, shuffled_clusters, strict=True))
    assert len(cluster_pairs) == len(set(clusters)) == len(set(shuffled_clusters))


def test_a_weak_model_with_normal_impostors_still_merges_small_clusters():
    embeddings, labels = generate_embeddings([1] * 300 + [4] * 200, genuine_cosine=0.36)
    assert compute_bcubed_f(predict_clusters(embeddings), labels) > 0.97


def test_poor_faces_found_no_identity_but_good_faces_of_new_people_do():
    embeddings, labels = generate_embeddings([40] * 25 + [1] * 5)
    rng = np.random.default_rng(1)
    is_poor = (labels < 25) & (rng.random(len(labels)) < 0.4)
    signals = np.where(is_poor, rng.uniform(0.1, 0.7, len(labels)), 1).astype(np.float32)
    noise = l2_normalize(rng.standard_normal(embeddings.shape, np.float32))
    embeddings = signals[:, None] * embeddings + np.sqrt(1 - signals**2)[:, None] * noise

    clusters = predict_clusters(l2_normalize(embeddings), quality=signals)

    assert len(set(clusters[labels < 25]) - {NO_CLUSTER}) == 25
    assert len(set(clusters[labels >= 25]) - set(clusters[labels < 25]) - {NO_CLUSTER}) >= 4
    assert 0 < (clusters[is_poor] == NO_CLUSTER).mean() < 0.4


@pytest.mark.parametrize(("second_quality", "expected_count"), [(1, 2), (0.2, 1)])
def test_two_modes_are_split_unless_quality_explains_them(second_quality, expected_count):
    """Relatives, or the frontal and profile photos of each person, start in one cluster."""
    embeddings, labels = generate_embeddings([10] * 60, genuine_cosine=0.7)
    centers = l2_normalize(np.array([embeddings[labels == label].sum(0) for label in range(60)]))
    has_second_mode = labels % 2 == 1 if second_quality < 1 else labels == 1
    shifts = 0.55 * has_second_mode[:, None] * centers[labels - 1]
    embeddings = l2_normalize(embeddings + shifts.astype(np.float32))
    quality = np.where(has_second_mode, second_quality, 1).astype(np.float32)
    initial_clusters = renumber_clusters(labels - has_second_mode)

    dataset = create_in_memory_dataset(embeddings, quality=quality)
    *_, last_pass = merge_clusters(dataset, initial_clusters, 0.09, ClusteringSettings())

    clusters = last_pass.clusters_after
    assert len(set(clusters[labels < 2])) == expected_count
    assert len(set(clusters[labels == 0])) == len(set(clusters[labels == 1])) == 1


def test_low_confidence_predicts_errors():
    embeddings, labels = generate_embeddings([1] * 300 + [4] * 200, genuine_cosine=0.33)
    assignments = run_clustering(embeddings)
    faces = pl.DataFrame(
        {
            "cluster": assignments.cluster_indices,
            "label": labels,
            "confidence": assignments.confidence,
        }
    )
    overlap = pl.len().over("cluster", "label")
    is_error = (overlap < overlap.max().over("cluster")) | (overlap < overlap.max().over("label"))
    is_kept = pl.col("cluster") != NO_CLUSTER
    incorrect = faces.filter(is_kept, is_error)["confidence"]
    correct = faces.filter(is_kept, ~is_error)["confidence"]
    roc_auc = mannwhitneyu(correct, incorrect).statistic / len(incorrect) / len(correct)
    assert len(incorrect) > 10
    assert roc_auc > 0.8


@given(
    face_counts=st.lists(st.integers(1, 9), max_size=8),
    embedding_dim=st.integers(2, 40),
    genuine_cosine=st.floats(0, 1),
    shard_size=st.integers(1, 20),
)
def test_every_face_has_a_valid_assignment(face_counts, embedding_dim, genuine_cosine, shard_size):
    embeddings, _ = generate_embeddings(face_counts, embedding_dim, genuine_cosine)
    assignments = run_clustering(embeddings, shard_size=shard_size)
    assert len(assignments.cluster_indices) == sum(face_counts)
    assert assignments.is_original[assignments.original_rows].all()
    assert (assignments.cluster_indices[~assignments.is_original] == NO_CLUSTER).all()
    assert ((assignments.confidence >= 0) & (assignments.confidence <= 1)).all()
