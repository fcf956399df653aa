"""Inference on the CPU through OpenVINO."""

import sys
import threading
from contextlib import suppress
from importlib import import_module
from typing import Any

import numpy as np
import onnx

from face_assets.errors import ModelError
from face_assets.models.backends.remote_backend import reduce_to_proxy
from face_assets.utils.arrays import FloatArray, PixelArray
from face_assets.utils.threads import get_core_count

DYNAMIC_SIZE = -1
CONVERTER_MODULE = "openvino.tools.ovc"


def _import_openvino() -> Any:
    """Import OpenVINO without its model converter, whose import sends a usage event."""
    sys.modules.setdefault(CONVERTER_MODULE, None)  # type: ignore[arg-type]
    try:
        module = import_module("openvino")
    finally:
        if sys.modules[CONVERTER_MODULE] is None:
            del sys.modules[CONVERTER_MODULE]
    # It registers its NumPy types on first use, and deadlocks if two threads do that at once.
    _ = module.Tensor(np.zeros(1, np.uint8)).data
    return module


openvino = _import_openvino()


class OpenVinoBackend:
    """An `InferenceBackend`. See `create_backend` for the arguments."""

    def __init__(
        self,
        model: onnx.ModelProto,
        *,
        mean: float,
        std: float,
        bgr: bool = False,
        image_size: int | None = None,
        batch_size: int | None = None,
        precision: str = "auto",
    ) -> None:
        # One single-threaded stream a core: each thread decodes, then infers, and none waits.
        options = {
            "INFERENCE_PRECISION_HINT": "bf16" if uses_bf16(precision) else "f32",
            "NUM_STREAMS": get_core_count(),
            "INFERENCE_NUM_THREADS": get_core_count(),
            "ENABLE_CPU_PINNING": False,
        }
        core = openvino.Core()
        try:
            graph = core.read_model(model.SerializeToString())
            self.fixed_batch_size = _set_input_shape(graph, image_size or DYNAMIC_SIZE, batch_size)
            graph = _add_preprocessing(graph, mean, std, bgr)
            self._compiled_model = core.compile_model(graph, "CPU", options)
        except (RuntimeError, openvino.frontend.OpConversionFailure) as error:
            raise ModelError(
                f"OpenVINO cannot load the model ({_summarize_error(error)}). Export it again "
                "with standard ONNX operators and a dynamic batch size."
            ) from error
        self._thread_state = threading.local()

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_to_proxy(self)

    def run_inference(self, images: PixelArray) -> list[FloatArray]:
        if not hasattr(self._thread_state, "request"):
            self._thread_state.request = self._compiled_model.create_infer_request()
        inputs = [np.ascontiguousarray(images)]
        return list(self._thread_state.request.infer(inputs, share_inputs=False).values())


def uses_bf16(precision: str) -> bool:
    if precision == "auto":
        return "BF16" in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    return precision == "bf16"


def _set_input_shape(graph: Any, image_size: int, batch_size: int | None) -> int | None:
    """Return the batch size that the graph then requires, or None for any."""
    image_shape = [3, image_size, image_size]
    if batch_size is None:
        graph.reshape([DYNAMIC_SIZE, *image_shape])
        return None
    with suppress(RuntimeError):  # a Reshape node may have a batch size of 1 built in
        graph.reshape([batch_size, *image_shape])
        if graph.output(0).shape[0] == batch_size:
            return batch_size
    graph.reshape([1, *image_shape])
    return 1


def _add_preprocessing(graph: Any, mean: float, std: float, bgr: bool) -> Any:
    """Return `graph` with an input of uint8 RGB images, channels last."""
    processor = openvino.preprocess.PrePostProcessor(graph)
    images = processor.input()
    images.tensor().set_element_type(openvino.Type.u8).set_layout(openvino.Layout("NHWC"))
    images.model().set_layout(openvino.Layout("NCHW"))
    images.preprocess().convert_element_type(openvino.Type.f32).mean(mean).scale(std)
    if bgr:
        images.preprocess().reverse_channels()
    return processor.build()


def _summarize_error(error: Exception) -> str:
    """OpenVINO's messages list source locations first, and end with the cause."""
    return str(error).strip().rpartition("\n")[2].strip(" -.")
