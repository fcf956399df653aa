"""Rewriting exported graphs into one form, so that no other package handles their variety.

Each rewrite is in place, and leaves a graph that already has that form unchanged. A retrained
copy of a normalized graph therefore loads correctly without its bundle.toml.
"""

from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from face_assets.models.bundle_settings import RecogniserProperties
from face_assets.models.onnx_graphs import (
    add_initializers,
    fold_constants,
    get_initializers,
    infer_pixel_normalization,
    is_yunet,
    list_data_inputs,
    list_stored_tensors,
    remove_unused_initializers,
    remove_unused_nodes,
)
from face_assets.models.signatures import CROP_SHAPE, ModelSignature, get_declared_shape

NAME_PREFIX = "face_assets_"  # of the tensors that a rewrite adds
PYRAMID_SCALES = (1, 1, 2, 2)  # each of SCRFD's strides is twice the previous one


def normalize_model(model: onnx.ModelProto, properties: RecogniserProperties | None) -> None:
    graph = model.graph
    signature = ModelSignature.read_graph(graph)
    _dequantize_block_weights(graph)
    _remove_weight_inputs(graph)
    _convert_to_float32(graph)
    if signature.is_detector:
        if signature.fixed_input_size and not is_yunet(graph):  # YuNet's nodes take any size
            _generalize_input_size(model)
    elif properties or (signature.accepts_crops and len(signature.embedding_outputs) == 1):
        _normalize_recogniser(model, signature, properties or RecogniserProperties())


def _dequantize_block_weights(graph: onnx.GraphProto) -> None:
    """OpenVINO misreads block-quantized weights, so store them as floats."""
    initializers = get_initializers(graph)
    for node in [node for node in graph.node if node.op_type == "DequantizeLinear"]:
        attributes = {attribute.name: attribute.i for attribute in node.attribute}
        block_size = attributes.get("block_size")
        if not block_size or not set(node.input) <= initializers.keys():
            continue
        axis = attributes.get("axis", 1)
        quantized, *per_block = (numpy_helper.to_array(initializers[name]) for name in node.input)
        block_indices = np.arange(quantized.shape[axis]) // block_size
        scale, *zero_points = (
            array.astype(np.float32).take(block_indices, axis) for array in per_block
        )
        weights = (quantized.astype(np.float32) - sum(zero_points)) * scale
        graph.initializer.append(numpy_helper.from_array(weights, node.output[0]))
        graph.node.remove(node)


def _remove_weight_inputs(graph: onnx.GraphProto) -> None:
    data_names = {value.name for value in list_data_inputs(graph)}
    for value in [value for value in graph.input if value.name not in data_names]:
        graph.input.remove(value)


def _convert_to_float32(graph: onnx.GraphProto) -> None:
    """Widen float16, so that the `precision` setting alone selects the arithmetic."""
    for tensor in list_stored_tensors(graph):
        if tensor.data_type == TensorProto.FLOAT16:
            widened = numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(widened, tensor.name))
    for value in (*graph.input, *graph.output, *graph.value_info):
        if value.type.tensor_type.elem_type == TensorProto.FLOAT16:
            value.type.tensor_type.elem_type = TensorProto.FLOAT
    for node in graph.node:
        for attribute in node.attribute if node.op_type == "Cast" else ():
            if attribute.name == "to" and attribute.i == TensorProto.FLOAT16:
                attribute.i = TensorProto.FLOAT


def _generalize_input_size(model: onnx.ModelProto) -> None:
    """Let an SCRFD that was exported for one input size take any.

    It is fully convolutional. The size occurs only in the targets of the feature pyramid's
    Resize nodes, and of the Reshape nodes that list the anchors.
    """
    graph = fold_constants(model).graph
    initializers = get_initializers(graph)
    for node in graph.node:
        target_name = f"{NAME_PREFIX}{node.output[0]}_target"
        if node.op_type == "Resize" and len(node.input) == 4:  # data, roi, scales, sizes
            add_initializers(model, {target_name: np.array(PYRAMID_SCALES, np.float32)})
            node.input[2:] = [target_name]
        elif node.op_type == "Reshape" and node.input[1] in initializers:
            shape = numpy_helper.to_array(initializers[node.input[1]]).copy()
            if len(shape) in (2, 3) and -1 not in shape:
                shape[-2] = -1  # the anchor count
                add_initializers(model, {target_name: shape})
                node.input[1] = target_name
    remove_unused_nodes(graph)
    remove_unused_initializers(graph)
    del graph.value_info[:]
    height, width = graph.input[0].type.tensor_type.shape.dim[2:]
    height.dim_param = "height"
    width.dim_param = "width"
    for output in graph.output:
        for dimension in output.type.tensor_type.shape.dim[-2:-1]:
            dimension.Clear()


def _normalize_recogniser(
    model: onnx.ModelProto, signature: ModelSignature, properties: RecogniserProperties
) -> None:
    """Give the graph an RGB input of shape (N, 3, 112, 112), and one output of shape (N, D)."""
    graph = model.graph
    input_dimensions = graph.input[0].type.tensor_type.shape.dim[1:]
    for dimension, size in zip(input_dimensions, CROP_SHAPE, strict=True):
        dimension.dim_value = size
    if len(graph.output) > 1:
        _select_output(graph, properties.output or signature.embedding_outputs[0])
    if len(get_declared_shape(graph.output[0])) != 2:
        _flatten_output(graph)
    channel_order = properties.channel_order or ("bgr" if signature.is_adaface else "rgb")
    if channel_order == "bgr" or properties.mean is not None or properties.std is not None:
        _prepend_preprocessing(model, properties, is_bgr=channel_order == "bgr")


def _select_output(graph: onnx.GraphProto, output_name: str) -> None:
    for output in [output for output in graph.output if output.name != output_name]:
        graph.output.remove(output)
    remove_unused_nodes(graph)
    remove_unused_initializers(graph)


def _flatten_output(graph: onnx.GraphProto) -> None:
    output = graph.output[0]
    flat_name = f"{NAME_PREFIX}flattened"
    graph.node.append(helper.make_node("Flatten", [output.name], [flat_name]))
    output.CopyFrom(helper.make_tensor_value_info(flat_name, TensorProto.FLOAT, [None, None]))


def _prepend_preprocessing(
    model: onnx.ModelProto, properties: RecogniserProperties, is_bgr: bool
) -> None:
    """Make the graph take raw RGB pixels. Its first node is then a Sub, which implies that."""
    graph = model.graph
    inferred = infer_pixel_normalization(graph)
    mean = inferred.mean if properties.mean is None else properties.mean
    std = inferred.std if properties.std is None else properties.std
    channel_indices = np.array([2, 1, 0] if is_bgr else [0, 1, 2], np.int64)
    rgb_mean, rgb_std = (
        np.full(3, values, np.float32)[channel_indices].reshape(1, 3, 1, 1)
        for values in (mean, std)
    )
    steps: list[tuple[str, NDArray[Any], dict[str, int]]] = [
        ("Sub", rgb_mean, {}),
        ("Div", rgb_std, {}),
    ]
    if is_bgr:
        steps.append(("Gather", channel_indices, {"axis": 1}))

    # From the last step to the first, each takes over the name of the graph's input.
    for operator, operand, attributes in reversed(steps):
        input_name = f"{NAME_PREFIX}{operator}_input"
        operand_name = f"{NAME_PREFIX}{operator}_operand"
        add_initializers(model, {operand_name: operand})
        node = helper.make_node(operator, [input_name, operand_name], [graph.input[0].name])
        node.attribute.extend(helper.make_attribute(*item) for item in attributes.items())
        graph.node.insert(0, node)
        graph.input[0].name = input_name
