"""The published dataset as a PyTorch dataset."""

import os
from collections.abc import Callable
from typing import Any

import torch
from polars import col
from torch.utils.data import Dataset

from face_assets.extraction.decoding.jpeg import decode_jpeg
from face_assets.publishing.published_crops import read_published_crop
from face_assets.storage.damage import report_damaged_output
from face_assets.storage.project_store import ProjectStore
from face_assets.utils.arguments import parse_path


class FaceDataset(Dataset[tuple[Any, int]]):
    """A project's kept faces as `(crop, class_index)`, sorted by identity and face id.

    A crop is a uint8 RGB tensor of shape (3, 112, 112), or what `transform` makes of that.

    Attributes:
        classes: The identities, by class index.
        targets: Each face's class index.
    """

    def __init__(
        self,
        project: str | os.PathLike[str],
        transform: Callable[[torch.Tensor], Any] | None = None,
    ) -> None:
        store = ProjectStore(parse_path("project", project))
        faces = store.read_manifest(["identity", "face_id", "crop"], col("identity").is_not_null())
        faces = faces.sort("identity", "face_id")
        self.transform = transform
        self.classes: list[str] = faces["identity"].unique(maintain_order=True).to_list()
        self.targets = faces.select(col("identity").rle_id()).to_series().to_numpy().astype(int)
        self._directory = store.layout.dataset_directory
        # Unlike a list, an Arrow array is not copied by each forked loader process.
        self._crop_paths = faces["crop"].to_arrow()

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        crop_path = self._crop_paths[index].as_py()
        with report_damaged_output(self._directory / crop_path):
            pixels = decode_jpeg(read_published_crop(self._directory, crop_path))
            crop = torch.from_numpy(pixels).permute(2, 0, 1)
        return self.transform(crop) if self.transform else crop, int(self.targets[index])
