"""The ONNX operators with which exported graphs compute shapes, on Python numbers.

A value is a number or a list of numbers. Held in tensors, shapes would have to be read back from
the device, and `torch.compile` could not trace them.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from torch import Tensor

from face_assets.models.tensor_operators import TORCH_DTYPES, Integers, Operator


def get_shape(data: Tensor | list[Any], *, start: int = 0, end: int | None = None) -> list[int]:
    shape = [len(data)] if isinstance(data, list) else list(data.shape)
    return shape[start:end]


def gather_items(values: list[Any], indices: list[int] | int) -> Any:
    return [values[index] for index in indices] if isinstance(indices, list) else values[indices]


def slice_list(
    values: list[Any],
    starts: Integers,
    ends: Integers,
    axes: Integers | None = None,
    steps: Integers = (1,),
) -> list[Any]:
    return values[starts[0] : ends[0] : steps[0]]


def concatenate_lists(*parts: list[Any]) -> list[Any]:
    return [value for part in parts for value in part]


def convert_to_list(value: Any, _shape_or_axes: object = None) -> list[Any]:
    return value if isinstance(value, list) else [value]


def convert_to_scalar(values: list[Any], _axes: object = None) -> Any:
    return values[0] if len(values) == 1 else values


def create_filled_list(shape: Integers, *, value: list[Any]) -> list[Any]:
    [length] = shape
    return value * length


def cast_values(values: Any, *, to: int) -> Any:
    return map_elementwise(float if TORCH_DTYPES[to].is_floating_point else int, values)


def map_elementwise(function: Callable[..., Any], *operands: Any) -> Any:
    """Apply `function`, broadcasting numbers and lists of length 1."""
    lengths = [len(operand) for operand in operands if isinstance(operand, list)]
    if not lengths:
        return function(*operands)
    lists = [convert_to_list(operand) for operand in operands]
    return [
        function(*[values[index % len(values)] for values in lists])
        for index in range(max(lengths))
    ]


def apply_elementwise_operator(*operands: Any, operator_name: str) -> Any:
    return map_elementwise(ELEMENTWISE_FUNCTIONS[operator_name], *operands)


def _divide_numbers(dividend: float, divisor: float) -> float:
    return dividend / divisor if isinstance(dividend, float) else dividend // divisor


def _floor_number(value: float) -> float:
    return float(math.floor(value))


def _select_value(condition: bool, if_true: Any, if_false: Any) -> Any:
    return if_true if condition else if_false


ELEMENTWISE_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Div": _divide_numbers,
    "Equal": operator.eq,
    "Floor": _floor_number,
    "Identity": operator.pos,
    "Mod": operator.mod,
    "Mul": operator.mul,
    "Sqrt": math.sqrt,
    "Sub": operator.sub,
    "Where": _select_value,
}

SHAPE_OPERATORS = {
    "Cast": Operator(cast_values, ignored_attributes=("saturate",)),
    "Concat": Operator(concatenate_lists, ignored_attributes=("axis",)),
    "ConstantOfShape": Operator(create_filled_list),
    "Gather": Operator(gather_items, ignored_attributes=("axis",)),
    "Reshape": Operator(convert_to_list, ignored_attributes=("allowzero",)),
    "Shape": Operator(get_shape),
    "Slice": Operator(slice_list),
    "Squeeze": Operator(convert_to_scalar, ignored_attributes=("axes",)),
    "Unsqueeze": Operator(convert_to_list, ignored_attributes=("axes",)),
} | dict.fromkeys(
    ELEMENTWISE_FUNCTIONS, Operator(apply_elementwise_operator, ignored_attributes=("fmod",))
)
