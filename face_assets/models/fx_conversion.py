"""Converting the nodes of an ONNX graph to a `torch.fx.Graph`."""

import inspect
import operator
from typing import Any, NamedTuple

import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, fx

from face_assets.models.errors import UnsupportedOperatorError
from face_assets.models.onnx_graphs import get_initializers
from face_assets.models.shape_operators import ELEMENTWISE_FUNCTIONS, SHAPE_OPERATORS
from face_assets.models.tensor_operators import (
    TENSOR_OPERATORS,
    Operator,
    apply_flattened_softmax,
    is_attribute_supported,
)

STANDARD_DOMAINS = ("", "ai.onnx")
SINGLE_AXIS_SOFTMAX_OPSET = 13


class ConvertedGraph(NamedTuple):
    graph: fx.Graph
    attribute_names: dict[str, str]  # of each initializer that the graph reads as a tensor
    weight_names: set[str]  # the initializers that training updates


def convert_to_fx(model: onnx.ModelProto) -> ConvertedGraph:
    """Convert a model whose constants are folded. Raise `UnsupportedOperatorError` if it cannot."""
    operator_names = {_get_qualified_name(node) for node in model.graph.node}
    if unknown_names := sorted(operator_names - TENSOR_OPERATORS.keys() - SHAPE_OPERATORS.keys()):
        raise _create_error(f"unknown operator {', '.join(unknown_names)}")
    return _Converter(model).convert_graph()


def prepare_input(inputs: Tensor) -> Tensor:
    return inputs.contiguous(memory_format=torch.channels_last) if inputs.dim() == 4 else inputs


def convert_to_tensor(value: Any, reference: Tensor) -> Tensor:
    return torch.tensor(value, device=reference.device)


class _Converter:
    """Each ONNX value becomes a tensor or, if it derives from shapes alone, a Python value."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._onnx_graph = model.graph
        self._opset_version = max(
            opset.version for opset in model.opset_import if opset.domain in STANDARD_DOMAINS
        )
        self._initializers = get_initializers(model.graph)
        self._initializer_indices = {name: index for index, name in enumerate(self._initializers)}
        self._attribute_names: dict[str, str] = {}
        self._weight_names: set[str] = set()
        self._graph = fx.Graph()
        self._input = self._graph.call_function(prepare_input, (self._graph.placeholder("inputs"),))
        self._batch_size = self._graph.call_method("size", (self._input, 0))
        self._tensors = {model.graph.input[0].name: self._input}
        self._python_values: dict[str, fx.Node] = {}

    def convert_graph(self) -> ConvertedGraph:
        for node in self._onnx_graph.node:
            if self._is_shape_computation(node):
                self._convert_shape_node(node)
            else:
                self._convert_tensor_node(node)
        self._graph.output([self._get_tensor(output.name) for output in self._onnx_graph.output])
        return ConvertedGraph(self._graph, self._attribute_names, self._weight_names)

    def _is_shape_computation(self, node: onnx.NodeProto) -> bool:
        if node.op_type == "Shape":
            return True
        if node.op_type == "Reshape":
            return node.input[0] in self._python_values
        if node.op_type == "ConstantOfShape":  # one of floats is a tensor of any rank
            [fill_value] = _read_attributes(node).get("value", [0.0])
            return isinstance(fill_value, int)
        return node.op_type in SHAPE_OPERATORS and all(map(self._is_python_value, node.input))

    def _is_python_value(self, name: str) -> bool:
        if name in self._initializers:
            return len(self._initializers[name].dims) <= 1
        return not name or name in self._python_values

    def _convert_shape_node(self, node: onnx.NodeProto) -> None:
        inputs = [
            self._get_python_value(name) if self._is_python_value(name) else self._get_tensor(name)
            for name in node.input
        ]
        attributes = _read_attributes(node)
        if node.op_type in ELEMENTWISE_FUNCTIONS:
            attributes["operator_name"] = node.op_type
        result = self._add_call(node, SHAPE_OPERATORS[node.op_type], inputs, attributes)
        self._python_values[node.output[0]] = result

    def _convert_tensor_node(self, node: onnx.NodeProto) -> None:
        if node.op_type not in TENSOR_OPERATORS:
            raise _create_error(f"{node.op_type} is supported on shapes, but not on tensors")
        tensor_operator = TENSOR_OPERATORS[node.op_type]
        if node.op_type == "Softmax" and self._opset_version < SINGLE_AXIS_SOFTMAX_OPSET:
            tensor_operator = Operator(apply_flattened_softmax)
        if node.op_type == "Reshape":
            self._check_batch_is_variable(node)
        inputs = []
        for index, name in enumerate(node.input):
            if not name or index in tensor_operator.python_inputs:
                inputs.append(self._get_python_value(name))
            else:
                inputs.append(self._get_tensor(name))
            if index in tensor_operator.weight_inputs:
                self._weight_names.add(name)
        attributes = _read_attributes(node) | self._get_context_arguments(node)
        result = self._add_call(node, tensor_operator, inputs, attributes)
        if node.op_type == "Split":
            for index, name in enumerate(node.output):
                self._tensors[name] = self._graph.call_function(operator.getitem, (result, index))
        else:
            self._tensors[node.output[0]] = result

    def _get_context_arguments(self, node: onnx.NodeProto) -> dict[str, Any]:
        """Return what the node's function needs besides its inputs and attributes."""
        match node.op_type:
            case "BatchNormalization":
                return {"is_training": self._graph.get_attr("training")}
            case "Reshape":
                return {"batch_size": self._batch_size}
            case "Split":
                return {"num_outputs": len(node.output)}
        return {}

    def _check_batch_is_variable(self, node: onnx.NodeProto) -> None:
        """A constant target shape must infer a size, or have a batch size of 1 as its first."""
        if len(node.input) > 1 and node.input[1] in self._initializers:
            shape = self._get_python_value(node.input[1])
            if not shape or (min(shape) > 0 and shape[0] != 1):
                raise _create_error(f"a Reshape to {shape} has a fixed batch size built in")

    def _add_call(
        self,
        node: onnx.NodeProto,
        node_operator: Operator,
        inputs: list[Any],
        attributes: dict[str, Any],
    ) -> fx.Node:
        keywords = {}
        for name, value in attributes.items():
            if not is_attribute_supported(node.op_type, name, value):
                raise _create_error(f"{node.op_type} has the unsupported attribute {name}={value}")
            if name not in node_operator.ignored_attributes:
                keywords[name] = value
        if inspect.isfunction(node_operator.function):  # torch's built-ins have no signature
            try:
                inspect.signature(node_operator.function).bind(*inputs, **keywords)
            except TypeError as error:
                raise _create_error(f"unsupported form of {node.op_type} ({error})") from error
        return self._graph.call_function(node_operator.function, tuple(inputs), keywords)

    def _get_python_value(self, name: str) -> Any:
        if not name:  # an omitted optional input
            return None
        if name in self._initializers:
            return numpy_helper.to_array(self._initializers[name]).tolist()
        if name not in self._python_values:
            raise _create_error(f"the shape or bound '{name}' depends on a tensor's values")
        return self._python_values[name]

    def _get_tensor(self, name: str) -> Any:
        """Return the node that yields this value. An integer scalar stays a Python number."""
        if name in self._tensors:
            return self._tensors[name]
        if name in self._python_values:
            arguments = (self._python_values[name], self._input)
            return self._graph.call_function(convert_to_tensor, arguments)
        if name not in self._initializers:
            raise _create_error(f"the graph reads '{name}', which is a node's optional output")
        if not self._initializers[name].dims and isinstance(
            value := self._get_python_value(name), int
        ):
            return value
        # An ONNX name may hold dots, which an attribute's name may not.
        self._attribute_names[name] = f"tensor_{self._initializer_indices[name]}"
        return self._graph.get_attr(self._attribute_names[name])


def _get_qualified_name(node: onnx.NodeProto) -> str:
    return node.op_type if node.domain in STANDARD_DOMAINS else f"{node.domain}.{node.op_type}"


def _read_attributes(node: onnx.NodeProto) -> dict[str, Any]:
    attributes = {}
    for attribute in node.attribute:
        value = helper.get_attribute_value(attribute)
        if isinstance(value, onnx.TensorProto):
            value = numpy_helper.to_array(value).ravel().tolist()
        attributes[attribute.name] = value.decode() if isinstance(value, bytes) else value
    return attributes


def _create_error(cause: str) -> UnsupportedOperatorError:
    return UnsupportedOperatorError(f"The model cannot be imported into torch: {cause}.")
