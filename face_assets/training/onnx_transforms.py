"""The edits that prepare a recogniser's ONNX graph for training.

The mixing layer is a linear layer on the recogniser's unit embeddings. As an array it has the
shape (embedding_dim + 1, embedding_dim): the matrix above the bias.
"""

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import helper, numpy_helper

from face_assets.models.onnx_graphs import fold_constants, remove_unused_initializers
from face_assets.training.training_config import Depth
from face_assets.utils.arrays import FloatArray, l2_normalize

# These tensor names are stored in promoted models, and must not change.
MIXING_MATRIX_NAME = "face_assets_mixing"
MIXING_BIAS_NAME = "face_assets_shift"
MIXING_INPUT_NAME = "face_assets_unit"
MIXING_OUTPUT_NAME = "face_assets_embedding"
MIXING_WEIGHT_NAMES = (MIXING_MATRIX_NAME, MIXING_BIAS_NAME)

LINEAR_OPERATORS = ("Conv", "Gemm", "MatMul")
MIN_TRAINED_LAYERS = 4  # at the depth `blocks`, not counting the mixing layer
MIN_IR_VERSION = 4  # earlier versions require every initializer to be a graph input
# The constant that fills each weight input of an operator, in order.
INITIAL_VALUES: dict[str, tuple[float, ...]] = {
    "BatchNormalization": (1, 0, 0, 1),
    "PRelu": (0.25,),
    "Conv": (0, 0),
    "Gemm": (0, 0),
}


def append_mixing_layer(model: onnx.ModelProto, embedding_dim: int) -> onnx.ModelProto:
    """Append an identity mixing layer in place, unless the model has a mixing layer.

    Training it retrains the embedding layer within the span of its outputs. That needs only the
    stored embeddings, whereas the embedding layer's own input takes 100 KB a face.
    """
    graph = fold_constants(model).graph
    output = graph.output[0]
    if output.name != MIXING_OUTPUT_NAME:
        matrix = np.eye(embedding_dim, dtype=np.float32)
        bias = np.zeros(embedding_dim, np.float32)
        graph.initializer.append(numpy_helper.from_array(matrix, MIXING_MATRIX_NAME))
        graph.initializer.append(numpy_helper.from_array(bias, MIXING_BIAS_NAME))
        normalization = helper.make_node(
            "LpNormalization", [output.name], [MIXING_INPUT_NAME], axis=1
        )
        product = helper.make_node(
            "Gemm", [MIXING_INPUT_NAME, *MIXING_WEIGHT_NAMES], [MIXING_OUTPUT_NAME]
        )
        graph.node.extend([normalization, product])
        output.name = MIXING_OUTPUT_NAME
    model.ir_version = max(model.ir_version, MIN_IR_VERSION)
    return model


def get_mixing_layer(model: onnx.ModelProto) -> FloatArray:
    initializers = {tensor.name: tensor for tensor in model.graph.initializer}
    return np.vstack([numpy_helper.to_array(initializers[name]) for name in MIXING_WEIGHT_NAMES])


def set_mixing_layer(model: onnx.ModelProto, layer: FloatArray) -> None:
    set_weights(model, {MIXING_MATRIX_NAME: layer[:-1], MIXING_BIAS_NAME: layer[-1]})


def apply_mixing_layer(layer: FloatArray, embeddings: FloatArray) -> FloatArray:
    """Return unit embeddings. In float64, a face's result does not depend on its row's index."""
    mixed_embeddings = embeddings @ layer[:-1].astype(np.float64) + layer[-1]
    return l2_normalize(mixed_embeddings).astype(np.float32)


def set_weights(model: onnx.ModelProto, weights: Mapping[str, FloatArray]) -> None:
    for tensor in model.graph.initializer:
        if tensor.name in weights:
            tensor.CopyFrom(numpy_helper.from_array(weights[tensor.name], tensor.name))


def find_cut_tensor(graph: onnx.GraphProto, depth: Depth) -> str:
    """Return the name of the one tensor that connects the frozen layers to the trainable ones."""
    input_name = graph.input[0].name
    if depth == "embedding":
        return graph.node[-1].input[0]
    if depth == "network":
        return input_name

    dependent_nodes = _find_dependent_nodes(graph, input_name)
    activation_names = {input_name, *(name for node in dependent_nodes for name in node.output)}
    cut_names = {graph.output[0].name}  # the activations that the visited nodes need
    layer_count = 0
    for node in reversed(dependent_nodes):
        if cut_names.isdisjoint(node.output):
            continue
        cut_names.difference_update(node.output)
        cut_names.update(activation_names.intersection(node.input))
        if node.op_type in LINEAR_OPERATORS and MIXING_MATRIX_NAME not in node.input:
            layer_count += 1
        if layer_count >= MIN_TRAINED_LAYERS and len(cut_names) == 1:
            return cut_names.pop()
    return input_name


def extract_trainable_subgraph(model: onnx.ModelProto, depth: Depth) -> onnx.ModelProto:
    """Return a copy of the layers that learn at `depth`, with the cut tensor as its input."""
    graph = model.graph
    cut_name = find_cut_tensor(graph, depth)
    subgraph = helper.make_graph(
        nodes=_find_dependent_nodes(graph, cut_name),
        name="trainable",
        inputs=[helper.make_tensor_value_info(cut_name, onnx.TensorProto.FLOAT, None)],
        outputs=graph.output,
        initializer=graph.initializer,
    )
    remove_unused_initializers(subgraph)
    return helper.make_model(subgraph, opset_imports=model.opset_import)


def reinitialize_weights(model: onnx.ModelProto, seed: int) -> None:
    """Prepare all but the mixing layer to train from scratch, with He initialization."""
    graph = model.graph
    _insert_batch_normalizations(graph)
    rng = np.random.default_rng(seed)
    shapes = _get_initializer_shapes(graph)
    weights: dict[str, FloatArray] = {}
    for node in graph.node:
        if MIXING_MATRIX_NAME in node.input:
            continue
        initial_values = INITIAL_VALUES.get(node.op_type, ())
        for name, value in zip(node.input[1:], initial_values, strict=False):
            weights[name] = np.full(shapes[name], value, np.float32)
        if node.op_type in LINEAR_OPERATORS and node.input[1] in shapes:
            shape = shapes[node.input[1]]
            fan_in = np.prod(shape[1:]) if node.op_type == "Conv" else max(shape)
            weights[node.input[1]] = rng.normal(0, np.sqrt(2 / fan_in), shape).astype(np.float32)
    set_weights(model, weights)


def _insert_batch_normalizations(graph: onnx.GraphProto) -> None:
    """Restore one after each convolution that has none, since exporters fuse the two."""
    shapes = _get_initializer_shapes(graph)
    normalized_names = {
        node.input[0] for node in graph.node if node.op_type == "BatchNormalization"
    }
    for index, node in reversed(list(enumerate(graph.node))):
        output_name = node.output[0]
        if node.op_type != "Conv" or output_name in normalized_names:
            continue
        channel_count = shapes[node.input[1]][0]
        zeros = np.zeros(channel_count, np.float32)
        weight_names = [f"{output_name}_{part}" for part in ("scale", "bias", "mean", "variance")]
        graph.initializer.extend(numpy_helper.from_array(zeros, name) for name in weight_names)
        node.output[0] = f"{output_name}_raw"
        inputs = [node.output[0], *weight_names]
        graph.node.insert(index + 1, helper.make_node("BatchNormalization", inputs, [output_name]))


def _find_dependent_nodes(graph: onnx.GraphProto, tensor_name: str) -> list[onnx.NodeProto]:
    """Return the nodes downstream of a tensor, in topological order."""
    dependent_names = {tensor_name}
    dependent_nodes = []
    for node in graph.node:
        if dependent_names.intersection(node.input):
            dependent_names.update(node.output)
            dependent_nodes.append(node)
    return dependent_nodes


def _get_initializer_shapes(graph: onnx.GraphProto) -> dict[str, tuple[int, ...]]:
    return {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}
