"""The batches of a training. Each depends only on the seed and its step, so resuming is exact."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from face_assets.training.training_config import TrainingConfig
from face_assets.utils.arrays import IntArray
from face_assets.utils.threads import get_core_count

MAX_LOADER_PROCESSES = 6  # each decodes and augments over 2,000 crops a second
AUGMENTATION_STREAM = 1  # ends the seed of the augmentation's random numbers

# Maps face indices to the network's inputs: uint8 crops, or the frozen layers' float outputs.
type InputReader = Callable[[IntArray, np.random.Generator], NDArray[Any]]


@dataclass
class StepDataset(Dataset[tuple[IntArray, NDArray[Any]]]):
    """Maps a step and its faces to those faces and the inputs of this process's part of them."""

    read_inputs: InputReader
    face_count: int
    config: TrainingConfig
    rank: int
    world_size: int

    @property
    def steps_per_epoch(self) -> int:
        return max(1, self.face_count // self.config.batch_size)

    def __getitem__(self, batch: tuple[int, IntArray]) -> tuple[IntArray, NDArray[Any]]:
        step, face_indices = batch
        rng = np.random.default_rng([self.config.seed, step, self.rank, AUGMENTATION_STREAM])
        return face_indices, self.read_inputs(face_indices[self.rank :: self.world_size], rng)

    def load_batches(
        self, first_step: int, device: torch.device
    ) -> Iterator[tuple[IntArray, Tensor]]:
        """Yield the items from `first_step` on. For a GPU, other processes decode the crops."""
        has_workers = self.config.depth == "network" and device.type == "cuda"
        loader = DataLoader(
            self,
            batch_size=None,
            sampler=self._sample_batches(first_step),
            num_workers=min(get_core_count(), MAX_LOADER_PROCESSES) if has_workers else 0,
            pin_memory=has_workers,
            # The other start methods import the caller's main module again.
            multiprocessing_context="fork" if has_workers else None,
            generator=torch.Generator(),  # leaves the global generator unchanged
        )
        for face_indices, inputs in loader:
            yield face_indices.numpy(), inputs

    def _sample_batches(self, first_step: int) -> Iterator[tuple[int, IntArray]]:
        for epoch in range(first_step // self.steps_per_epoch, self.config.epoch_count):
            rng = np.random.default_rng([self.config.seed, epoch])
            batches = np.array_split(rng.permutation(self.face_count), self.steps_per_epoch)
            for step, face_indices in enumerate(batches, start=epoch * self.steps_per_epoch):
                if step >= first_step:
                    faces_per_process = len(face_indices) // self.world_size
                    yield step, face_indices[: faces_per_process * self.world_size]
