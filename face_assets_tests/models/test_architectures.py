"""Each architecture loads, runs on both backends as its torch original does, and has gradients."""

import shutil
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

from face_assets.models.backends.openvino_backend import OpenVinoBackend
from face_assets.models.backends.torch_backend import TorchBackend
from face_assets.models.bundles import open_bundle
from face_assets.models.devices import force_torch_backend
from face_assets.models.model_file import ModelFile
from face_assets.models.onnx_graphs import remove_unused_nodes
from face_assets.models.onnx_module import OnnxModule
from face_assets.models.signatures import get_declared_shape
from face_assets_tests.models.graphs import assert_close, embed_crops, generate_images
from face_assets_tests.support import networks


class Architecture(NamedTuple):
    build_network: Callable
    expected_operators: str = ""
    opset_version: int = 11
    symbolic_axes: tuple = ()
    is_bgr: bool = False
    is_float16: bool = False


build_small_iresnet = partial(networks.build_iresnet, [1, 1, 1], 16, 32)
build_fused_transformer = partial(networks.VisionTransformer, is_fused=True)

ARCHITECTURES = {
    "mobilefacenet": Architecture(networks.build_mobilefacenet),
    "iresnet50": Architecture(
        partial(networks.build_iresnet, networks.IRESNET_BLOCK_COUNTS[50], 16)
    ),
    "iresnet100": Architecture(
        partial(networks.build_iresnet, networks.IRESNET_BLOCK_COUNTS[100], 16)
    ),
    "vit": Architecture(
        networks.VisionTransformer, "Expand Cast LayerNormalization Softmax Erf", 17, (0,)
    ),
    "vit_batch_of_1": Architecture(networks.VisionTransformer, "ReduceMean Pow Sqrt Softmax"),
    "vit_fused_attention": Architecture(build_fused_transformer, "Split Gelu", 20, (0,)),
    "mobilenet_v3": Architecture(networks.build_mobilenet_v3, "HardSigmoid Pad"),
    "float16": Architecture(build_small_iresnet, is_float16=True),
    "symbolic_size": Architecture(networks.build_mobilenet_v3, symbolic_axes=(0, 2, 3)),
    "adaface": Architecture(networks.AdaFace, is_bgr=True),
}


def normalize_images(images):
    return (torch.tensor(images).permute(0, 3, 1, 2) - 127.5) / 127.5


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_recogniser_matches_its_original_and_has_gradients(tmp_path, bundle, name):
    architecture = ARCHITECTURES[name]
    torch.manual_seed(0)
    network = architecture.build_network()
    networks.export_network(
        network.half() if architecture.is_float16 else network,
        tmp_path / "recogniser.onnx",
        opset_version=architecture.opset_version,
        symbolic_axes=architecture.symbolic_axes,
    )
    shutil.copy(bundle.detector.path, tmp_path)
    model = open_bundle(tmp_path).recogniser.load_model()
    operator_names = {node.op_type for node in model.graph.node}
    assert operator_names >= set(architecture.expected_operators.split())

    crops = generate_images(2)
    inputs = normalize_images(crops)
    with torch.no_grad():
        outputs = network.float()(inputs.flip(1) if architecture.is_bgr else inputs)
    expected = (outputs[0] if isinstance(outputs, tuple) else outputs).flatten(1).numpy()
    tolerance = 1e-2 if architecture.is_float16 else 1e-3  # the exporter rounds fused weights
    assert_close(embed_crops(model, crops), expected, tolerance)

    onnx.save(model, tmp_path / "copy.onnx")
    assert ModelFile(tmp_path / "copy.onnx").load_model() == model
    with force_torch_backend():
        assert_close(embed_crops(model, crops), expected, tolerance)

    module = OnnxModule(model)
    module(inputs)[0][:, 0].sum().backward()
    gradients = [parameter.grad for parameter in module.parameters()]
    assert all(gradient.isfinite().all() for gradient in gradients)
    assert gradients[0].any()


@pytest.mark.parametrize("is_simplified", [False, True])
@pytest.mark.parametrize("has_batch_axis", [False, True])
def test_fixed_size_scrfd_runs_at_any_size(tmp_path, has_batch_axis, is_simplified):
    torch.manual_seed(0)
    network = networks.Scrfd(has_batch_axis)
    path = networks.export_network(network, tmp_path / "scrfd.onnx", image_size=64)
    if is_simplified:
        simplify_for_declared_size(path)
    detector = ModelFile(path)
    assert detector.fixed_input_size == (64, 64)

    images = generate_images(2, height=128, width=192)
    with torch.no_grad():
        expected_outputs = network(normalize_images(images))
    for backend_type in (OpenVinoBackend, TorchBackend):
        backend = backend_type(detector.load_model(), mean=127.5, std=127.5, precision="f32")
        for output, expected in zip(backend.run_inference(images), expected_outputs, strict=True):
            assert_close(output.reshape(expected.shape), expected.numpy())


def simplify_for_declared_size(path):
    """Store the target of each Resize and Reshape as a constant, as ONNX simplifiers do."""
    model = onnx.load(path)
    graph = model.graph
    inputs = {"images": np.zeros(get_declared_shape(graph.input[0]), np.float32)}
    values = ReferenceEvaluator(model).run(None, inputs, intermediate=True)
    for index, node in enumerate(graph.node):
        if node.op_type in ("Resize", "Reshape"):
            node.input[-1] = f"target_{index}"
            target = np.array(values[node.output[0]].shape, np.int64)
            graph.initializer.append(numpy_helper.from_array(target, node.input[-1]))
    remove_unused_nodes(graph)
    onnx.save(model, path)
