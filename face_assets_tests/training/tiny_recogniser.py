"""A recogniser with random weights that trains in milliseconds."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from face_assets.training.onnx_transforms import append_mixing_layer

EMBEDDING_DIM = 16
CHANNEL_COUNT = 8


def build_tiny_recogniser(activation="Relu"):
    """Two strided convolutions, a residual block of three, and a linear layer."""
    rng = np.random.default_rng(0)
    nodes = []
    weights = {"projection": rng.normal(0, 0.05, (CHANNEL_COUNT * 7 * 7, EMBEDDING_DIM))}

    def add_convolution(input_name, output_name, input_channels=CHANNEL_COUNT, stride=1):
        kernel_name = f"{output_name}_kernel"
        weights[kernel_name] = rng.normal(0, 0.2, (CHANNEL_COUNT, input_channels, stride, stride))
        inputs = [input_name, kernel_name]
        nodes.append(helper.make_node("Conv", inputs, [output_name], strides=[stride] * 2))

    add_convolution("pixels", "patches", input_channels=3, stride=8)
    add_convolution("patches", "block_input", stride=2)
    add_convolution("block_input", "first")
    nodes.append(helper.make_node(activation, ["first"], ["activated"]))
    add_convolution("activated", "second")
    add_convolution("second", "third")
    nodes.append(helper.make_node("Add", ["third", "block_input"], ["block_output"]))
    nodes.append(helper.make_node("Flatten", ["block_output"], ["features"]))
    nodes.append(helper.make_node("MatMul", ["features", "projection"], ["embedding"]))
    graph = helper.make_graph(
        nodes,
        "tiny",
        [helper.make_tensor_value_info("pixels", TensorProto.FLOAT, ["batch", 3, 112, 112])],
        [helper.make_tensor_value_info("embedding", TensorProto.FLOAT, ["batch", EMBEDDING_DIM])],
        [numpy_helper.from_array(array.astype("f4"), name) for name, array in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)


def build_trainable_model(activation="Relu"):
    return append_mixing_layer(build_tiny_recogniser(activation), EMBEDDING_DIM)
