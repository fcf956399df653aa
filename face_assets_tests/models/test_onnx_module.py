import copy

import numpy as np
import onnxruntime
import pytest
import torch
from onnx import numpy_helper

from face_assets.models.errors import UnsupportedOperatorError
from face_assets.models.model_file import ModelFile
from face_assets.models.onnx_graphs import infer_pixel_normalization
from face_assets.models.onnx_module import OnnxModule
from face_assets_tests.models.graphs import assert_close, embed_crops, generate_images, parse_model
from face_assets_tests.support import networks


def parse_nodes(nodes_text, opset_version=17):
    """Return a model from `x` to `y`."""
    return parse_model(f"(float[N,3,6,6] x) => (float[] y) {{ {nodes_text} }}", opset_version)


def define_integers(name, *values):
    return f"{name} = Constant<value_ints = {list(values)}>()\n"


def run_onnx_runtime(model, inputs):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    input_name = session.get_inputs()[0].name
    return np.concatenate([session.run(None, {input_name: row[None]})[0] for row in inputs])


def load_exported_model(directory, network, **options):
    return ModelFile(networks.export_network(network, directory / "a.onnx", **options)).load_model()


def test_sface_matches_onnx_runtime(bundle):
    model = bundle.recogniser.load_model()
    inputs = 255 * torch.rand(2, 3, 112, 112)
    expected = run_onnx_runtime(model, inputs.numpy())
    with torch.no_grad():
        [embeddings] = OnnxModule(model)(inputs)
    assert_close(embeddings.numpy(), expected)


@pytest.mark.parametrize(
    ("nodes_text", "opset_version"),
    [
        ("y = Softmax<axis = 2>(x)", 11),
        ("y = Softmax<axis = 2>(x)", 13),
        ("y = Clip<min = -0.5, max = 0.5>(x)", 10),
        ("y = Pad<pads = [0, 1, 2, 0, 0, 0, 1, 3], value = 2.0>(x)", 10),
        (define_integers("p", 0, 0, 2, 0, 0, 0, 1, 3) + 'y = Pad<mode = "edge">(x, p)', 17),
        (define_integers("a", -1, -2) + "y = Unsqueeze(x, a)", 17),
        (
            "w = Constant<value = float[1,3,1,2] {1, 2, 3, 4, 5, 6}>()\n"
            "y = Conv<pads = [0, 1, 2, 0]>(x, w)",
            17,
        ),
        (
            define_integers("starts", -1, 4)
            + define_integers("ends", -100, 1)
            + define_integers("axes", 1, 3)
            + define_integers("steps", -1, -2)
            + "y = Slice(x, starts, ends, axes, steps)",
            17,
        ),
    ],
)
def test_operator_matches_onnx_runtime(nodes_text, opset_version):
    model = parse_nodes(nodes_text, opset_version)
    inputs = torch.randn(2, 3, 6, 6)
    expected = run_onnx_runtime(model, inputs.numpy())
    assert_close(OnnxModule(model)(inputs)[0].detach().numpy(), expected)


@pytest.mark.parametrize(
    ("nodes_text", "expected_message"),
    [
        ("y = Softsign(x)", "unknown operator Softsign"),
        ("y = custom.Relu(x)", r"unknown operator custom\.Relu"),
        ("y = Floor(x)", "Floor is supported on shapes"),
        ("y = ReduceMean(x)", "unsupported form of ReduceMean"),
        ('y = MaxPool<kernel_shape = [2, 2], auto_pad = "SAME_UPPER">(x)', "auto_pad=SAME_UPPER"),
        (define_integers("s", 3, 36) + "y = Reshape(x, s)", "fixed batch size"),
    ],
)
def test_unsupported_node_is_named_on_import(nodes_text, expected_message):
    with pytest.raises(UnsupportedOperatorError, match=expected_message):
        OnnxModule(parse_nodes(nodes_text))


def test_tensors_are_named_as_in_the_graph(tmp_path):
    model = load_exported_model(tmp_path, networks.build_iresnet([1, 1, 1], 16, 8))
    tensors = copy.deepcopy(OnnxModule(model)).get_named_tensors()
    assert tensors.keys() == {initializer.name for initializer in model.graph.initializer}
    for initializer in model.graph.initializer:
        tensor = tensors[initializer.name]
        assert np.array_equal(tensor.detach(), numpy_helper.to_array(initializer))
        assert tensor.requires_grad == ("running_" not in initializer.name)


def test_batch_norm_statistics_change_only_in_training_mode(tmp_path):
    module = OnnxModule(load_exported_model(tmp_path, networks.build_iresnet([1, 1, 1], 16, 8)))
    inputs = torch.rand(2, 3, 112, 112)
    statistics = next(module.buffers())
    initial_statistics = statistics.clone()
    module(inputs)
    assert torch.equal(statistics, initial_statistics)
    module.train()(inputs)
    assert not torch.equal(statistics, initial_statistics)


@pytest.mark.parametrize("network_type", [networks.VisionTransformer, networks.AdaFace])
def test_recogniser_compiles_to_one_graph_and_matches_openvino(tmp_path, network_type):
    model = load_exported_model(tmp_path, network_type(), opset_version=17, symbolic_axes=[0])
    crops = generate_images(2)
    expected = embed_crops(model, crops)
    mean, std = infer_pixel_normalization(model.graph)
    compiled_module = torch.compile(OnnxModule(model), fullgraph=True, backend="eager")
    with torch.no_grad():
        [embeddings] = compiled_module((torch.tensor(crops).permute(0, 3, 1, 2) - mean) / std)
    assert_close(embeddings.numpy(), expected)


def test_detector_that_computes_shapes_compiles_to_one_graph(tmp_path):
    network = networks.Scrfd()
    model = load_exported_model(tmp_path, network, image_size=64, symbolic_axes=[2, 3])
    compiled_module = torch.compile(OnnxModule(model), fullgraph=True, backend="eager")
    inputs = torch.rand(2, 3, 96, 128)
    torch.testing.assert_close(compiled_module(inputs), network(inputs))
