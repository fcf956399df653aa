"""Creating the inference backend for the selected device."""

import logging
from typing import TYPE_CHECKING

from face_assets.models.backends.protocol import InferenceBackend
from face_assets.models.devices import uses_torch_backend
from face_assets.models.errors import UnsupportedOperatorError

if TYPE_CHECKING:
    import onnx

logger = logging.getLogger(__name__)


def create_backend(
    model: "onnx.ModelProto",
    *,
    mean: float,
    std: float,
    bgr: bool = False,
    image_size: int | None = None,
    batch_size: int | None = None,
    precision: str = "auto",
) -> InferenceBackend:
    """Return a backend that feeds `model` with (pixel - mean) / std.

    Args:
        bgr: Whether the model takes its channels in BGR order.
        image_size: The height and width of every image, if they are constant.
        batch_size: The preferred batch size. The backend's `fixed_batch_size` may differ.
    """
    if uses_torch_backend():
        from face_assets.models.backends.torch_backend import TorchBackend

        try:
            return TorchBackend(model, mean=mean, std=std, bgr=bgr, precision=precision)
        except UnsupportedOperatorError as error:
            logger.warning("%s It runs on the CPU through OpenVINO, which is slower.", error)
    from face_assets.models.backends.openvino_backend import OpenVinoBackend

    return OpenVinoBackend(
        model,
        mean=mean,
        std=std,
        bgr=bgr,
        image_size=image_size,
        batch_size=batch_size,
        precision=precision,
    )
