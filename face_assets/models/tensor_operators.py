"""The ONNX operators that face models use, as torch functions.

A function takes the operator's inputs by position and its attributes by their ONNX names. Shapes,
axes and bounds are Python numbers, so that no operator reads a tensor's values on the host.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from onnx import TensorProto
from torch import Tensor
from torch.nn import functional

Integers = list[int] | tuple[int, ...]

NO_PADDING = (0, 0, 0, 0)  # top, left, bottom, right
TORCH_PAD_MODES = {"constant": "constant", "reflect": "reflect", "edge": "replicate"}
TORCH_DTYPES: dict[int, torch.dtype] = {
    TensorProto.FLOAT: torch.float32,
    TensorProto.DOUBLE: torch.float64,
    TensorProto.INT32: torch.int32,
    TensorProto.INT64: torch.int64,
}


class Operator(NamedTuple):
    function: Callable[..., Any]
    weight_inputs: tuple[int, ...] = ()  # the indices of the inputs that training updates
    python_inputs: tuple[int, ...] = ()  # the indices of the inputs that are Python numbers
    ignored_attributes: tuple[str, ...] = ()


def apply_convolution(
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    strides: Integers = (1, 1),
    pads: Integers = NO_PADDING,
    dilations: Integers = (1, 1),
    group: int = 1,
) -> Tensor:
    top, left, bottom, right = pads
    if (top, left) != (bottom, right):
        padded = functional.pad(data, (left, right, top, bottom))
        return functional.conv2d(padded, weight, bias, strides, 0, dilations, group)
    return functional.conv2d(data, weight, bias, strides, (top, left), dilations, group)


def apply_average_pooling(
    data: Tensor,
    *,
    kernel_shape: Integers,
    strides: Integers = (1, 1),
    pads: Integers = NO_PADDING,
    ceil_mode: int = 0,
    count_include_pad: int = 0,
) -> Tensor:
    return functional.avg_pool2d(
        data, kernel_shape, strides, pads[:2], bool(ceil_mode), bool(count_include_pad)
    )


def apply_max_pooling(
    data: Tensor,
    *,
    kernel_shape: Integers,
    strides: Integers = (1, 1),
    pads: Integers = NO_PADDING,
    ceil_mode: int = 0,
) -> Tensor:
    return functional.max_pool2d(data, kernel_shape, strides, pads[:2], ceil_mode=bool(ceil_mode))


def apply_global_average_pooling(data: Tensor) -> Tensor:
    return data.mean((2, 3), keepdim=True)


def apply_batch_norm(
    data: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    is_training: bool,
    epsilon: float = 1e-5,
) -> Tensor:
    return functional.batch_norm(data, mean, variance, scale, bias, is_training, eps=epsilon)


def apply_layer_norm(
    data: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
) -> Tensor:
    return functional.layer_norm(data, data.shape[axis:], scale, bias, epsilon)


def apply_lp_normalization(data: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    return functional.normalize(data, p, axis)


def apply_gemm(
    left: Tensor,
    right: Tensor,
    bias: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    product = (left.T if transA else left) @ (right.T if transB else right)
    return alpha * product if bias is None else alpha * product + beta * bias


def apply_identity(data: Tensor, *_unused_inputs: object) -> Tensor:
    return data


def apply_prelu(data: Tensor, slope: Tensor) -> Tensor:
    return functional.prelu(data, slope.flatten().to(data.dtype))


def apply_leaky_relu(data: Tensor, *, alpha: float = 0.01) -> Tensor:
    return functional.leaky_relu(data, alpha)


def apply_hard_sigmoid(data: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return (alpha * data + beta).clamp(0, 1)


def apply_gelu(data: Tensor, *, approximate: str = "none") -> Tensor:
    return functional.gelu(data, approximate=approximate)


def apply_softmax(data: Tensor, *, axis: int = -1) -> Tensor:
    return data.softmax(axis)


def apply_flattened_softmax(data: Tensor, *, axis: int = 1) -> Tensor:
    """Before opset 13, Softmax normalizes over all axes from `axis` on."""
    return data.flatten(axis).softmax(-1).reshape(data.shape)


def clip_values(data: Tensor, min: float | None = None, max: float | None = None) -> Tensor:
    lower_bound = -math.inf if min is None else min
    upper_bound = math.inf if max is None else max
    return functional.hardtanh(data, lower_bound, upper_bound)


def cast_tensor(data: Tensor, *, to: int) -> Tensor:
    return data.to(TORCH_DTYPES[to])


def compute_l2_norm(data: Tensor, axes: Integers, *, keepdims: int = 1) -> Tensor:
    return torch.linalg.vector_norm(data, dim=axes, keepdim=bool(keepdims))


def compute_mean(data: Tensor, axes: Integers, *, keepdims: int = 1) -> Tensor:
    return data.mean(axes, keepdim=bool(keepdims))


def compute_sum(data: Tensor, axes: Integers, *, keepdims: int = 1) -> Tensor:
    return data.sum(axes, keepdim=bool(keepdims))


def reshape_tensor(data: Tensor, shape: Integers, *, batch_size: int) -> Tensor:
    sizes = [size or data.shape[axis] for axis, size in enumerate(shape)]
    if len(sizes) > 1 and sizes[0] == 1:  # exported with a batch size of 1 built in
        sizes[0] = batch_size
    return data.reshape(sizes)


def flatten_tensor(data: Tensor, *, axis: int = 1) -> Tensor:
    return data.reshape(math.prod(data.shape[:axis]), -1)


def transpose_tensor(data: Tensor, *, perm: Integers) -> Tensor:
    return data.permute(perm)


def squeeze_axes(data: Tensor, axes: Integers) -> Tensor:
    return data.squeeze(axes)


def unsqueeze_axes(data: Tensor, axes: Integers) -> Tensor:
    output_rank = data.dim() + len(axes)
    for axis in sorted(axis % output_rank for axis in axes):
        data = data.unsqueeze(axis)
    return data


def expand_tensor(data: Tensor, shape: Integers) -> Tensor:
    return data * data.new_ones(()).expand(shape)  # ONNX broadcasts in both directions


def concatenate_tensors(*parts: Tensor, axis: int) -> Tensor:
    if axis % parts[0].dim() == 0:
        return torch.cat(parts)
    # A constant part, such as a class token, may have a batch size of 1 built in.
    batch_size = max(part.shape[0] for part in parts)
    return torch.cat([part.expand(batch_size, *part.shape[1:]) for part in parts], axis)


def split_tensor(
    data: Tensor, split: Integers | None = None, *, num_outputs: int, axis: int = 0
) -> Sequence[Tensor]:
    return data.chunk(num_outputs, axis) if split is None else torch.split(data, list(split), axis)


def gather_slices(data: Tensor, indices: Tensor | int, *, axis: int = 0) -> Tensor:
    leading_axes = (slice(None),) * (axis % data.dim())
    return data[(*leading_axes, indices)]


def slice_tensor(
    data: Tensor,
    starts: Integers,
    ends: Integers,
    axes: Integers | None = None,
    steps: Integers | None = None,
) -> Tensor:
    slices = [slice(None)] * data.dim()
    for index, axis in enumerate(axes or range(len(starts))):
        step = steps[index] if steps else 1
        if step > 0:
            slices[axis] = slice(starts[index], ends[index], step)
        else:  # torch has no negative step, and index i of a flipped axis is -1 - i
            data = data.flip(axis)
            slices[axis] = slice(-1 - starts[index], -1 - ends[index], -step)
    return data[tuple(slices)]


def pad_tensor(
    data: Tensor, pads: Integers, value: float | None = None, *, mode: str = "constant"
) -> Tensor:
    """ONNX lists every axis's start, then every end. torch lists pairs, from the last axis."""
    rank = data.dim()
    padded_axes = range(rank) if mode == "constant" else range(2, rank)
    torch_pads = [
        size for axis in reversed(padded_axes) for size in (pads[axis], pads[rank + axis])
    ]
    return functional.pad(data, torch_pads, TORCH_PAD_MODES[mode], value or None)


def resize_nearest(
    data: Tensor, _roi: object, scales: Sequence[float], sizes: Integers | None = None
) -> Tensor:
    if sizes is None:
        return functional.interpolate(data, scale_factor=scales[2:])
    return functional.interpolate(data, sizes[2:])


_POOLING_ATTRIBUTES = ("auto_pad", "dilations", "storage_order")
_REDUCTION_ATTRIBUTES = ("noop_with_empty_axes",)
_RESIZE_ATTRIBUTES = (
    "antialias",
    "coordinate_transformation_mode",
    "cubic_coeff_a",
    "exclude_outside",
    "extrapolation_value",
    "keep_aspect_ratio_policy",
    "mode",
    "nearest_mode",
)

TENSOR_OPERATORS = {
    "Abs": Operator(torch.abs),
    "Add": Operator(torch.add),
    "AveragePool": Operator(apply_average_pooling, ignored_attributes=_POOLING_ATTRIBUTES),
    "BatchNormalization": Operator(
        apply_batch_norm,
        weight_inputs=(1, 2),
        ignored_attributes=("momentum", "spatial", "training_mode", "is_test"),
    ),
    "Cast": Operator(cast_tensor, ignored_attributes=("saturate",)),
    "Clip": Operator(clip_values, python_inputs=(1, 2)),
    "Concat": Operator(concatenate_tensors),
    "Conv": Operator(
        apply_convolution, weight_inputs=(1, 2), ignored_attributes=("auto_pad", "kernel_shape")
    ),
    "Div": Operator(torch.div),
    "Dropout": Operator(apply_identity, ignored_attributes=("ratio", "seed", "is_test")),
    "Erf": Operator(torch.erf),
    "Expand": Operator(expand_tensor, python_inputs=(1,)),
    "Flatten": Operator(flatten_tensor),
    "Gather": Operator(gather_slices),
    "Gelu": Operator(apply_gelu),
    "Gemm": Operator(apply_gemm, weight_inputs=(1, 2)),
    "GlobalAveragePool": Operator(apply_global_average_pooling),
    "HardSigmoid": Operator(apply_hard_sigmoid),
    "HardSwish": Operator(functional.hardswish),
    "Identity": Operator(apply_identity),
    "LayerNormalization": Operator(
        apply_layer_norm, weight_inputs=(1, 2), ignored_attributes=("stash_type",)
    ),
    "LeakyRelu": Operator(apply_leaky_relu),
    "LpNormalization": Operator(apply_lp_normalization),
    "MatMul": Operator(torch.matmul, weight_inputs=(1,)),
    "MaxPool": Operator(apply_max_pooling, ignored_attributes=_POOLING_ATTRIBUTES),
    "Mul": Operator(torch.mul),
    "Pad": Operator(pad_tensor, python_inputs=(1, 2)),
    "Pow": Operator(torch.pow),
    "PRelu": Operator(apply_prelu, weight_inputs=(1,)),
    "ReduceL2": Operator(
        compute_l2_norm, python_inputs=(1,), ignored_attributes=_REDUCTION_ATTRIBUTES
    ),
    "ReduceMean": Operator(
        compute_mean, python_inputs=(1,), ignored_attributes=_REDUCTION_ATTRIBUTES
    ),
    "ReduceSum": Operator(
        compute_sum, python_inputs=(1,), ignored_attributes=_REDUCTION_ATTRIBUTES
    ),
    "Relu": Operator(torch.relu),
    "Reshape": Operator(reshape_tensor, python_inputs=(1,), ignored_attributes=("allowzero",)),
    "Resize": Operator(
        resize_nearest, python_inputs=(1, 2, 3), ignored_attributes=_RESIZE_ATTRIBUTES
    ),
    "Sigmoid": Operator(torch.sigmoid),
    "Slice": Operator(slice_tensor, python_inputs=(1, 2, 3, 4)),
    "Softmax": Operator(apply_softmax),
    "Split": Operator(split_tensor, python_inputs=(1,)),
    "Sqrt": Operator(torch.sqrt),
    "Squeeze": Operator(squeeze_axes, python_inputs=(1,)),
    "Sub": Operator(torch.sub),
    "Tanh": Operator(torch.tanh),
    "Transpose": Operator(transpose_tensor),
    "Unsqueeze": Operator(unsqueeze_axes, python_inputs=(1,)),
}


def is_attribute_supported(operator_name: str, attribute_name: str, value: Any) -> bool:
    """Return False for a value that the functions above would reject or silently ignore."""
    match operator_name, attribute_name:
        case _, "auto_pad":
            return not value.startswith("SAME")
        case _, "kernel_shape":
            return len(value) == 2
        case "AveragePool" | "MaxPool", "pads":
            return value[:2] == value[2:]
        case "AveragePool" | "MaxPool", "dilations":
            return set(value) == {1}
        case "Cast", "to":
            return value in TORCH_DTYPES
        case "Pad", "mode":
            return value in TORCH_PAD_MODES
        case "Resize", "mode":
            return value == "nearest"
    return True
