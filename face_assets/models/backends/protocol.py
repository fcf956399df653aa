"""The interface of every inference backend."""

from typing import Protocol

from face_assets.utils.arrays import FloatArray, PixelArray


class InferenceBackend(Protocol):
    """A network that is ready to run. Any thread may call it."""

    fixed_batch_size: int | None  # the length that every batch must have; None for any

    def run_inference(self, images: PixelArray) -> list[FloatArray]:
        """Return the graph's outputs for uint8 RGB images of shape (count, height, width, 3)."""
