"""Identifying a detector or a recogniser by the shapes of its inputs and outputs."""

from dataclasses import dataclass
from typing import Self

import onnx

from face_assets.models.constants import CROP_SIZE
from face_assets.models.onnx_graphs import is_yunet, list_data_inputs

SCRFD_OUTPUT_COUNTS = (9, 15)  # scores, boxes and landmarks at three or five strides
CROP_SHAPE = (3, CROP_SIZE, CROP_SIZE)

Shape = tuple[int | None, ...]  # None for a symbolic size


@dataclass(frozen=True)
class ModelSignature:
    input_shape: Shape  # empty unless the graph has exactly one input
    output_shapes: dict[str, Shape]
    is_detector: bool

    @classmethod
    def read_graph(cls, graph: onnx.GraphProto) -> Self:
        inputs = list_data_inputs(graph)
        has_one_input = len(inputs) == 1
        has_detector_outputs = is_yunet(graph) or len(graph.output) in SCRFD_OUTPUT_COUNTS
        return cls(
            input_shape=get_declared_shape(inputs[0]) if has_one_input else (),
            output_shapes={output.name: get_declared_shape(output) for output in graph.output},
            is_detector=has_one_input and has_detector_outputs,
        )

    @property
    def fixed_input_size(self) -> tuple[int, int] | None:
        match self.input_shape:
            case (_, _, int(height), int(width)):
                return height, width
        return None

    @property
    def accepts_crops(self) -> bool:
        if self.is_detector or len(self.input_shape) != 4:
            return False
        size_pairs = zip(self.input_shape[1:], CROP_SHAPE, strict=True)
        return all(declared in (None, expected) for declared, expected in size_pairs)

    @property
    def is_plain_recogniser(self) -> bool:
        """Whether the graph declares a crop as its input, and has one output."""
        return self.input_shape[1:] == CROP_SHAPE and len(self.output_shapes) == 1

    @property
    def embedding_outputs(self) -> list[str]:
        """The names of the outputs that may hold the embedding."""
        if self.is_plain_recogniser:
            return list(self.output_shapes)
        return [name for name, shape in self.output_shapes.items() if _is_embedding_shape(shape)]

    @property
    def is_adaface(self) -> bool:
        """Whether the outputs are AdaFace's: an embedding and its norm."""
        return (
            len(self.output_shapes) == 2
            and len(self.embedding_outputs) == 1
            and any(shape[1:] == (1,) for shape in self.output_shapes.values())
        )


def get_declared_shape(value: onnx.ValueInfoProto) -> Shape:
    sizes = (dimension.dim_value for dimension in value.type.tensor_type.shape.dim)
    return tuple(size if size > 0 else None for size in sizes)


def _is_embedding_shape(shape: Shape) -> bool:
    """Accept (N, D) and (N, D, 1, 1), where D is not 1."""
    return len(shape) >= 2 and shape[1] != 1 and all(size in (None, 1) for size in shape[2:])
