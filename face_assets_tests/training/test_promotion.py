import numpy as np

from face_assets.training.promotion import decide_promotion_on_held_out_faces
from face_assets.utils.arrays import l2_normalize
from face_assets_tests.support.embeddings import generate_embeddings


def test_only_a_better_model_is_an_improvement():
    weak, _ = generate_embeddings([8] * 40, genuine_cosine=0.38)
    strong, _ = generate_embeddings([8] * 40, genuine_cosine=0.6)
    assert decide_promotion_on_held_out_faces(weak, strong, impostor_cosine=0.05).is_improved
    assert not decide_promotion_on_held_out_faces(strong, weak, impostor_cosine=0.05).is_improved
    assert not decide_promotion_on_held_out_faces(weak, weak, impostor_cosine=0.05).is_improved


def test_equally_good_model_is_seldom_an_improvement():
    embeddings, _ = generate_embeddings([6] * 30, genuine_cosine=0.45)
    promotion_count = 0
    for seed in range(20):
        noise = np.random.default_rng(seed).normal(0, 0.02, (2, *embeddings.shape))
        baseline, candidate = (l2_normalize(noisy).astype("f4") for noisy in embeddings + noise)
        promotion_count += decide_promotion_on_held_out_faces(baseline, candidate, 0.05).is_improved
    assert promotion_count <= 3
