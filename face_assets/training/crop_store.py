"""The training crops in one memory-mapped file, and their augmentation."""

from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np

from face_assets.extraction.decoding.jpeg import decode_jpeg
from face_assets.models.constants import CROP_SIZE
from face_assets.utils.arrays import IntArray, PixelArray

CROPS_FILE_NAME = "crops.bin"
OFFSETS_FILE_NAME = "offsets.npy"

MIRROR_PROBABILITY = 0.5
GRAYSCALE_PROBABILITY = 0.05
DOWNSCALE_PROBABILITY = 0.15
MIN_DOWNSCALED_SIZE = CROP_SIZE // 3  # pixels
CONTRAST_RANGE = (0.8, 1.2)  # factors
BRIGHTNESS_RANGE = (-15, 15)  # gray levels


def write_crop_store(directory: Path, encoded_crops: Iterable[bytes]) -> None:
    with (directory / CROPS_FILE_NAME).open("wb") as file:
        byte_counts = [file.write(encoded_crop) for encoded_crop in encoded_crops]
    np.save(directory / OFFSETS_FILE_NAME, np.cumsum([0, *byte_counts]))


class CropStore:
    def __init__(self, directory: Path) -> None:
        self._data = np.memmap(directory / CROPS_FILE_NAME, np.uint8, "r")
        self._offsets = np.load(directory / OFFSETS_FILE_NAME)

    def read_augmented_crops(self, face_indices: IntArray, rng: np.random.Generator) -> PixelArray:
        """Return crops of shape (len(face_indices), 112, 112, 3)."""
        return np.stack([augment_crop(self._read_crop(index), rng) for index in face_indices])

    def _read_crop(self, face_index: int) -> PixelArray:
        start, stop = self._offsets[face_index : face_index + 2]
        return decode_jpeg(self._data[start:stop].tobytes())


def augment_crop(crop: PixelArray, rng: np.random.Generator) -> PixelArray:
    """Jitter contrast and brightness, and at random downscale, desaturate and mirror."""
    probabilities = (MIRROR_PROBABILITY, GRAYSCALE_PROBABILITY, DOWNSCALE_PROBABILITY)
    is_mirrored, is_grayscale, is_downscaled = rng.random(3) < probabilities
    if is_downscaled:
        size = int(rng.integers(MIN_DOWNSCALED_SIZE, CROP_SIZE))
        downscaled = cv2.resize(crop, (size, size), interpolation=cv2.INTER_AREA)
        crop = cv2.resize(downscaled, (CROP_SIZE, CROP_SIZE))
    if is_grayscale:
        crop = cv2.cvtColor(cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    contrast = rng.uniform(*CONTRAST_RANGE)
    brightness = rng.uniform(*BRIGHTNESS_RANGE)
    crop = cv2.addWeighted(crop, contrast, crop, 0, brightness)  # saturates, unlike NumPy
    return crop[:, ::-1] if is_mirrored else crop
