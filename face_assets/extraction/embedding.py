"""Step 4: from aligned crops, shape (crop_count, 112, 112, 3), to L2-normalized embeddings."""

from functools import cached_property

import cv2
import numpy as np
import onnx

from face_assets.models.backends.factory import create_backend
from face_assets.models.constants import CROP_SIZE
from face_assets.models.model_file import ModelFile
from face_assets.models.onnx_graphs import infer_pixel_normalization
from face_assets.utils.arrays import FloatArray, PixelArray, l2_normalize

CPU_BATCH_SIZE = 4
PROBE_NOISE_SHAPE = (8, 8, 8, 3)  # image_count, height, width, channels
STRETCH_PERCENTILES = (1, 99)  # the levels that become black and white


class Recogniser:
    """An embedding network that any thread may call. Pickled, it calls its parent's backend.

    Args:
        activation_name: A tensor inside the network, which `compute_outputs` then returns too.
    """

    def __init__(
        self, model_file: ModelFile, precision: str = "auto", activation_name: str | None = None
    ) -> None:
        model = model_file.load_model()
        if activation_name:
            activation = model.graph.output.add(name=activation_name)
            activation.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
        normalization = infer_pixel_normalization(model.graph)
        self._backend = create_backend(
            model,
            mean=normalization.mean,
            std=normalization.std,
            image_size=CROP_SIZE,
            batch_size=CPU_BATCH_SIZE,
            precision=precision,
        )

    def embed_crops(self, crops: PixelArray) -> FloatArray:
        """Return unit rows, shape (crop_count, embedding_dim). `crops` must not be empty."""
        return l2_normalize(self.compute_outputs(crops)[0])

    def compute_outputs(self, crops: PixelArray) -> list[FloatArray]:
        """Return the unnormalized embeddings and, with `activation_name`, its activations."""
        crop_count = len(crops)
        batch_size = self._backend.fixed_batch_size or crop_count
        padded_crops = np.pad(crops, [(0, -crop_count % batch_size), (0, 0), (0, 0), (0, 0)])
        batches = np.split(padded_crops, len(padded_crops) // batch_size)
        parts_by_output = zip(*map(self._backend.run_inference, batches), strict=True)
        embeddings, *activations = (np.concatenate(parts)[:crop_count] for parts in parts_by_output)
        return [embeddings.reshape(crop_count, -1), *activations]

    @cached_property
    def probe_embedding(self) -> FloatArray:
        """The mean embedding of fixed noise images: the component that all embeddings share."""
        noise = np.random.default_rng(0).integers(0, 256, PROBE_NOISE_SHAPE, np.uint8)
        images = np.stack([cv2.resize(image, (CROP_SIZE, CROP_SIZE)) for image in noise])
        return self.embed_crops(images).mean(0)


def mirror_crops(crops: PixelArray) -> PixelArray:
    return crops[:, :, ::-1]


def stretch_contrast(crops: PixelArray) -> PixelArray:
    """Scale each crop's levels to the full range, so that a dark face can be recognized."""
    stretched_crops = []
    for crop in crops:
        black_level, white_level = np.percentile(crop, STRETCH_PERCENTILES)
        gain = 255 / max(white_level - black_level, 1)
        stretched_crops.append(cv2.addWeighted(crop, gain, crop, 0, -black_level * gain))
    return np.stack(stretched_crops)
