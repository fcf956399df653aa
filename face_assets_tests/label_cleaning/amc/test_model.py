import pytest
import torch

from face_assets.config import AmcSettings
from face_assets.errors import InputError
from face_assets.label_cleaning.amc.model import AmcModel
from face_assets.label_cleaning.features import Features


def test_the_saved_keys_and_shapes_are_those_of_existing_files(tmp_path):
    expected_shapes = {"adapter.w": (), "adapter.b": ()}
    layer_dims = [(7, 256), (256, 256), (256, 256), (256, 256), (256, 1)]
    for index, (input_dim, output_dim) in enumerate(layer_dims):
        expected_shapes |= {
            f"cleaner.layers.{index}.from_neighbour.weight": (input_dim, input_dim),
            f"cleaner.layers.{index}.from_neighbour.bias": (input_dim,),
            f"cleaner.layers.{index}.combine.weight": (output_dim, 2 * input_dim),
        }
    AmcModel(len(Features._fields), AmcSettings()).save_weights(tmp_path / "cleaner.pt")
    weights = torch.load(tmp_path / "cleaner.pt")
    assert {key: tensor.shape for key, tensor in weights.items()} == expected_shapes


def test_a_cleaner_of_an_earlier_release_leaves_the_linear_model_to_decide(tmp_path, caplog):
    AmcModel(13, AmcSettings()).save_weights(tmp_path / "cleaner.pt")
    model = AmcModel(len(Features._fields), AmcSettings())
    model.load_weights(tmp_path / "cleaner.pt")
    assert "earlier release" in caplog.text
    assert not model.cleaner.layers[-1].combine.weight.any()


def test_a_cleaner_with_another_feature_count_is_rejected(tmp_path):
    AmcModel(8, AmcSettings()).save_weights(tmp_path / "cleaner.pt")
    with pytest.raises(InputError, match="not a saved cleaner"):
        AmcModel(5, AmcSettings()).load_weights(tmp_path / "cleaner.pt")


def test_creating_a_model_does_not_change_the_global_random_state():
    random_state = torch.get_rng_state()
    AmcModel(8, AmcSettings())
    assert torch.equal(torch.get_rng_state(), random_state)
