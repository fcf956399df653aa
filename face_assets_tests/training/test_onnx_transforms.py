import pytest

from face_assets.training.onnx_transforms import append_mixing_layer, find_cut_tensor
from face_assets_tests.training.tiny_recogniser import EMBEDDING_DIM, build_trainable_model


@pytest.mark.parametrize(
    ("depth", "expected_name"),
    [("embedding", "face_assets_unit"), ("blocks", "block_input"), ("network", "pixels")],
)
def test_cut_tensor_follows_the_depth(depth, expected_name):
    assert find_cut_tensor(build_trainable_model().graph, depth) == expected_name


def test_mixing_layer_is_appended_only_once():
    assert append_mixing_layer(build_trainable_model(), EMBEDDING_DIM) == build_trainable_model()
