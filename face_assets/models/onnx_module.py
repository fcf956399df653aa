"""An ONNX graph as a torch module, for training and for the GPU."""

from typing import Any

import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, fx, nn

from face_assets.models.fx_conversion import convert_to_fx
from face_assets.models.onnx_graphs import fold_constants


class OnnxModule(fx.GraphModule):
    """Maps a batch of any length to the list of the graph's outputs.

    It starts in evaluation mode. Batch norms use the batch's statistics only in training mode.
    The constructor folds the constants of `model` in place.

    Raises:
        UnsupportedOperatorError: If a node has no equivalent in torch.
    """

    def __init__(self, model: onnx.ModelProto) -> None:
        converted = convert_to_fx(fold_constants(model))
        super().__init__(nn.Module(), fx.Graph(), type(self).__name__)
        attribute_names = {}
        for initializer in model.graph.initializer:
            if not (attribute_name := converted.attribute_names.get(initializer.name)):
                continue
            tensor = torch.tensor(numpy_helper.to_array(initializer))
            if tensor.is_floating_point():
                tensor = tensor.float()
                attribute_names[initializer.name] = attribute_name
            if initializer.name in converted.weight_names:
                self.register_parameter(attribute_name, nn.Parameter(tensor))
            else:
                self.register_buffer(attribute_name, tensor)
        self.meta["attribute_names"] = attribute_names  # a deep copy keeps only `meta`
        self.graph = converted.graph
        self.eval()

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return super().__deepcopy__(memo).train(self.training)

    def get_named_tensors(self) -> dict[str, Tensor]:
        """Return the floating-point parameters and buffers, by their ONNX initializer names."""
        attribute_names = self.meta["attribute_names"]
        return {name: getattr(self, attribute) for name, attribute in attribute_names.items()}
