"""Inference through torch: on a GPU in half precision, or on the CPU.

Each image size has one padded batch size, so that cuDNN plans each convolution once, and a result
does not depend on the other images in its batch. Several GPUs each hold a copy of the model.
"""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor

from face_assets.errors import ModelError
from face_assets.models.backends import device_threads
from face_assets.models.backends.remote_backend import reduce_to_proxy
from face_assets.models.constants import CANVAS_PIXEL_COUNT, CROP_SIZE
from face_assets.models.devices import get_crop_batch_size, get_device
from face_assets.models.onnx_module import OnnxModule
from face_assets.utils.arrays import FloatArray, PixelArray

logger = logging.getLogger(__name__)

OUT_OF_MEMORY_REMEDY = "Free some of the GPU's memory, or set device=cpu."


class TorchBackend:
    """An `InferenceBackend` on `get_device()`. See `create_backend` for the arguments."""

    fixed_batch_size: int | None = None

    def __init__(
        self,
        model: onnx.ModelProto,
        *,
        mean: float = 0.0,
        std: float = 1.0,
        bgr: bool = False,
        precision: str = "auto",
    ) -> None:
        self._is_on_gpu = get_device() == "cuda"
        self._modules = {
            device: OnnxModule(model) for device in device_threads.list_torch_devices()
        }
        try:
            for device, module in self._modules.items():
                module.requires_grad_(False).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        except torch.OutOfMemoryError as error:
            raise ModelError(f"The model's weights do not fit. {OUT_OF_MEMORY_REMEDY}") from error
        self._uses_autocast = precision == "bf16" or (precision == "auto" and self._is_on_gpu)
        self._autocast_dtype = torch.bfloat16 if precision == "bf16" else torch.float16
        self._mean = mean
        self._std = std
        self._is_bgr = bgr
        self._reduced_batch_sizes: dict[torch.Size, int] = {}  # by the shape of one input

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_to_proxy(self)

    def run_inference(self, images: PixelArray) -> list[FloatArray]:
        host_images = torch.empty(images.shape, dtype=torch.uint8, pin_memory=self._is_on_gpu)
        np.copyto(host_images.numpy(), images)
        batch_size = get_padded_batch_size(*images.shape[1:3])
        return self._run_on_device_thread(self._run_image_batch, host_images, batch_size)

    def run_graph(self, inputs: FloatArray) -> list[FloatArray]:
        """Return the outputs for a batch of the graph's own inputs, without preprocessing."""
        host_inputs = torch.as_tensor(inputs)
        return self._run_on_device_thread(self._run_float_batch, host_inputs, len(inputs))

    def _run_on_device_thread(
        self,
        run_batch: Callable[[torch.device, Tensor, int], list[Tensor]],
        inputs: Tensor,
        batch_size: int,
    ) -> list[FloatArray]:
        """Wait for the device in the calling thread, while other callers' batches are enqueued."""
        device = device_threads.select_caller_device(list(self._modules))
        run_on_device = partial(run_batch, device)
        thread = device_threads.get_device_thread(device)
        future = thread.submit(self._enqueue_with_retry, run_on_device, inputs, batch_size)
        outputs, completion_event = future.result()
        if completion_event:
            completion_event.synchronize()
        return [output.numpy() for output in outputs]

    def _enqueue_with_retry(
        self, run_batch: Callable[[Tensor, int], list[Tensor]], inputs: Tensor, batch_size: int
    ) -> tuple[list[Tensor], torch.cuda.Event | None]:
        """Halve the batch size on each out-of-memory error, and keep it for later calls."""
        input_shape = inputs.shape[1:]
        batch_size = min(batch_size, self._reduced_batch_sizes.get(input_shape, batch_size))
        while True:
            try:
                return self._enqueue_batches(run_batch, inputs, batch_size)
            except torch.OutOfMemoryError as error:
                if batch_size == 1:
                    raise ModelError(
                        f"Out of memory on one input of shape {tuple(input_shape)}. "
                        f"{OUT_OF_MEMORY_REMEDY}"
                    ) from error
            batch_size //= 2
            self._reduced_batch_sizes[input_shape] = batch_size
            logger.warning(
                "Out of memory on inputs of shape %s: continuing with batch_size=%d.",
                tuple(input_shape),
                batch_size,
            )

    def _enqueue_batches(
        self, run_batch: Callable[[Tensor, int], list[Tensor]], inputs: Tensor, batch_size: int
    ) -> tuple[list[Tensor], torch.cuda.Event | None]:
        """Return host tensors, which are valid once the event has occurred."""
        batch_outputs = [run_batch(batch, batch_size) for batch in torch.split(inputs, batch_size)]
        outputs = [
            torch.cat(parts).to("cpu", non_blocking=True)
            for parts in zip(*batch_outputs, strict=True)
        ]
        if not self._is_on_gpu:
            return outputs, None
        completion_event = torch.cuda.Event(blocking=True)  # type: ignore[no-untyped-call]
        completion_event.record()
        return outputs, completion_event

    def _run_image_batch(
        self, device: torch.device, images: Tensor, batch_size: int
    ) -> list[Tensor]:
        padded_shape = (batch_size, *images.shape[1:])
        padded = torch.zeros(padded_shape, dtype=torch.uint8, device=device)
        padded[: len(images)].copy_(images, non_blocking=True)
        pixels = (padded.flip(3) if self._is_bgr else padded).permute(0, 3, 1, 2)
        outputs = self._run_module(device, (pixels - self._mean) / self._std)
        # The first axis of each output is ordered by image, so the padding comes last.
        return [output[: len(output) * len(images) // batch_size] for output in outputs]

    def _run_float_batch(
        self, device: torch.device, inputs: Tensor, _batch_size: int
    ) -> list[Tensor]:
        return self._run_module(device, inputs.to(device).float())

    def _run_module(self, device: torch.device, inputs: Tensor) -> list[Tensor]:
        with (
            torch.no_grad(),
            torch.autocast(device.type, self._autocast_dtype, self._uses_autocast),
        ):
            return [output.float().contiguous() for output in self._modules[device](inputs)]


def get_padded_batch_size(height: int, width: int) -> int:
    """Return the batch size for aligned crops, or for canvas cells of this size."""
    if max(height, width) <= CROP_SIZE:
        return get_crop_batch_size()
    return max(1, CANVAS_PIXEL_COUNT // (height * width))
