import numpy as np

from face_assets.training.onnx_transforms import apply_mixing_layer
from face_assets.training.whitening import fit_whitening_layer
from face_assets.utils.arrays import l2_normalize
from face_assets_tests.support.embeddings import generate_embeddings


def test_yaw_direction_is_damped_even_if_profiles_form_separate_clusters():
    embeddings, labels = generate_embeddings([8] * 60)
    yaws = np.random.default_rng(0).choice([0.0, 0, -70, 70], len(labels))
    is_profile = yaws != 0
    embeddings[is_profile, 0] += 1
    embeddings = l2_normalize(embeddings)
    _, class_indices = np.unique(2 * labels + is_profile, return_inverse=True)

    def measure_profile_impostor_cosine(embeddings):
        cosines = embeddings[is_profile] @ embeddings[is_profile].T
        return cosines[labels[is_profile, None] != labels[is_profile]].mean()

    layer = fit_whitening_layer(embeddings, class_indices, yaws)

    assert measure_profile_impostor_cosine(embeddings) > 0.4
    assert measure_profile_impostor_cosine(apply_mixing_layer(layer, embeddings)) < 0.02
    assert np.isfinite(fit_whitening_layer(embeddings, class_indices, np.zeros_like(yaws))).all()


def test_impostors_of_another_population_do_not_become_similar():
    embeddings, labels = generate_embeddings([8] * 60)
    other_population, _ = generate_embeddings([1] * 200, seed=1)
    embeddings[:, 0] += 0.7
    layer = fit_whitening_layer(l2_normalize(embeddings), labels, np.zeros(len(labels)))

    def measure_mean_cosine(embeddings):
        return np.square(embeddings.mean(axis=0)).sum()

    adapted = apply_mixing_layer(layer, other_population)
    assert measure_mean_cosine(adapted) < measure_mean_cosine(other_population) + 0.005
