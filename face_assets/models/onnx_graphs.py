"""Inspecting and cleaning up ONNX graphs."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

MIN_IR_VERSION = 4  # earlier versions require each initializer to be an input too


class PixelNormalization(NamedTuple):
    """A network receives (pixel - mean) / std, for pixels from 0 to 255."""

    mean: float
    std: float


RAW_PIXELS = PixelNormalization(mean=0.0, std=1.0)
ARCFACE_NORMALIZATION = PixelNormalization(mean=127.5, std=127.5)


def is_yunet(graph: onnx.GraphProto) -> bool:
    return any(output.name == "obj_8" for output in graph.output)


def infer_pixel_normalization(graph: onnx.GraphProto) -> PixelNormalization:
    """A recogniser that starts with arithmetic on its input, as MXNet's do, takes raw pixels."""
    pixels_name = graph.input[0].name
    for node in graph.node:
        if pixels_name not in node.input or node.op_type == "Shape":
            continue
        if node.op_type in ("Sub", "Mul", "Div"):
            return RAW_PIXELS
        if node.op_type not in ("Identity", "Cast"):
            break
        pixels_name = node.output[0]
    return ARCFACE_NORMALIZATION


def list_data_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Return the inputs that a caller must supply. Some exporters list the weights too."""
    supplied_names = get_consumed_names(graph) - get_initializers(graph).keys()
    return [value for value in graph.input if value.name in supplied_names]


def get_consumed_names(graph: onnx.GraphProto) -> set[str]:
    return {name for node in graph.node for name in node.input}


def get_initializers(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto]:
    return {tensor.name: tensor for tensor in graph.initializer}


def list_stored_tensors(graph: onnx.GraphProto) -> list[onnx.TensorProto]:
    """Return the initializers, and the tensors that nodes hold as attributes."""
    attributes = (attribute for node in graph.node for attribute in node.attribute)
    return [
        *graph.initializer,
        *(attribute.t for attribute in attributes if attribute.HasField("t")),
    ]


def add_initializers(model: onnx.ModelProto, arrays: Mapping[str, NDArray[Any]]) -> None:
    tensors = (numpy_helper.from_array(array, name) for name, array in arrays.items())
    model.graph.initializer.extend(tensors)
    model.ir_version = max(model.ir_version, MIN_IR_VERSION)


def fold_constants(model: onnx.ModelProto) -> onnx.ModelProto:
    """Replace each node that does not depend on the input with initializers, in place."""
    graph = model.graph
    opset_versions = {opset.domain: opset.version for opset in model.opset_import}
    initializers = get_initializers(graph)
    for node in list(graph.node):
        input_names = set(filter(None, node.input))  # an omitted optional input has no name
        if not input_names <= initializers.keys():
            continue
        from onnx.reference import ReferenceEvaluator

        inputs = {name: numpy_helper.to_array(initializers[name]) for name in input_names}
        try:
            outputs = ReferenceEvaluator(node, opset_versions).run(None, inputs)
        except NotImplementedError:
            continue  # the backend or the importer reports the operator
        for name, output in zip(node.output, outputs, strict=True):
            graph.initializer.append(numpy_helper.from_array(np.asarray(output), name))
            initializers[name] = graph.initializer[-1]
        graph.node.remove(node)
    remove_unused_initializers(graph)
    return model


def remove_unused_nodes(graph: onnx.GraphProto) -> None:
    """Remove the nodes on which no output depends."""
    required_names = {output.name for output in graph.output}
    for index in reversed(range(len(graph.node))):
        if required_names.intersection(graph.node[index].output):
            required_names.update(graph.node[index].input)
        else:
            del graph.node[index]


def remove_unused_initializers(graph: onnx.GraphProto) -> None:
    consumed_names = get_consumed_names(graph)
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in consumed_names:
            del graph.initializer[index]
