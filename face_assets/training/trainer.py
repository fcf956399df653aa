"""The training loop, for every depth, device and number of processes."""

import time
from contextlib import nullcontext
from pathlib import Path
from typing import cast

import numpy as np
import onnx
import torch
from torch import Tensor, distributed
from torch.amp.grad_scaler import GradScaler
from torch.nn.parallel import DistributedDataParallel

from face_assets.errors import ModelError
from face_assets.models.devices import get_device
from face_assets.models.onnx_graphs import infer_pixel_normalization
from face_assets.models.onnx_module import OnnxModule
from face_assets.storage.atomic import write_atomically
from face_assets.training.arcface import ClassCenters, compute_arcface_loss
from face_assets.training.batching import InputReader, StepDataset
from face_assets.training.learning_rate import compute_plateau_factor, compute_warmup_factor
from face_assets.training.onnx_transforms import MIXING_WEIGHT_NAMES
from face_assets.training.optimizer import FunctionalSgd, ParameterGroup
from face_assets.training.results import ProgressCallback, TrainingResult, ignore_progress
from face_assets.training.training_config import TrainingConfig
from face_assets.training.weight_interpolation import PROBE_FACE_COUNT, DriftLimiter
from face_assets.utils.arrays import FloatArray, IntArray

CHECKPOINT_INTERVAL_SECONDS = 120
MAX_GRADIENT_NORM = 5.0
INITIAL_LOSS_SCALE = 1024.0  # keeps small float16 gradients from underflowing
# Faces in one forward pass, since a whole network's activations for a batch may exceed the memory.
MICRO_BATCH_SIZES = {"cpu": 32, "cuda": 128}
CLASS_SAMPLING_STREAM = 2  # ends the seed of the class sample's random numbers


class Trainer:
    def __init__(
        self,
        model: onnx.ModelProto,
        class_centers: FloatArray,
        config: TrainingConfig,
        *,
        rank: int = 0,
        world_size: int = 1,
    ) -> None:
        """Import the model into torch.

        Args:
            model: the layers that learn, ending in the mixing layer.
            class_centers: the initial centers, shape (class_count, embedding_dim).
            world_size: if above 1, the size of the default process group, which must exist.
        """
        self._config = config
        self._rank = rank
        self._world_size = world_size
        self._device = torch.device(get_device())
        is_on_gpu = self._device.type == "cuda"

        self._network = OnnxModule(model).to(self._device)
        # Fine-tuning freezes the batch statistics, which were estimated on far more faces.
        self._network.train(config.from_scratch)
        if is_on_gpu:
            self._network.to(memory_format=torch.channels_last)
        self._pixel_normalization = infer_pixel_normalization(model.graph)
        self._use_autocast = is_on_gpu or config.use_cpu_bf16
        self._optimizer = FunctionalSgd(self._group_parameters(), config.weight_decay)
        self._scaler = GradScaler(self._device.type, INITIAL_LOSS_SCALE, enabled=is_on_gpu)
        self.class_centers = ClassCenters(torch.from_numpy(class_centers)).to(self._device)
        self._losses: list[float] = []

    def train_network(
        self,
        read_inputs: InputReader,
        class_indices: IntArray,
        checkpoint_path: Path | None = None,
        report_progress: ProgressCallback = ignore_progress,
    ) -> TrainingResult:
        """Train on faces of these classes, resuming from `checkpoint_path` if it exists."""
        face_count = len(class_indices)
        dataset = StepDataset(read_inputs, face_count, self._config, self._rank, self._world_size)
        if self._config.from_scratch:
            self._run_steps(dataset, class_indices, checkpoint_path, report_progress)
        else:
            rng = np.random.default_rng(self._config.seed)
            probe_indices = rng.choice(face_count, PROBE_FACE_COUNT)
            probe_inputs = self._prepare_inputs(torch.from_numpy(read_inputs(probe_indices, rng)))
            drift_limiter = DriftLimiter(self._network, probe_inputs)
            self._run_steps(dataset, class_indices, checkpoint_path, report_progress)
            drift_limiter.interpolate_weights(face_count)

        weights = {
            name: tensor.detach().cpu().contiguous().numpy()
            for name, tensor in self._network.get_named_tensors().items()
        }
        return TrainingResult(weights, self._losses)

    def _group_parameters(self) -> list[ParameterGroup]:
        tensors = self._network.get_named_tensors()
        mixing_parameters = [tensors.pop(name) for name in MIXING_WEIGHT_NAMES]
        other_parameters = [tensor for tensor in tensors.values() if tensor.requires_grad]
        return [
            ParameterGroup(params=other_parameters, lr=self._config.learning_rate),
            ParameterGroup(params=mixing_parameters, lr=self._config.mixing_learning_rate),
        ]

    def _run_steps(
        self,
        dataset: StepDataset,
        class_indices: IntArray,
        checkpoint_path: Path | None,
        report_progress: ProgressCallback,
    ) -> None:
        if checkpoint_path and checkpoint_path.exists():
            self._load_checkpoint(checkpoint_path)
        module = DistributedDataParallel(self._network) if self._world_size > 1 else self._network
        step_count = dataset.steps_per_epoch * self._config.epoch_count
        checkpoint_time = time.monotonic()

        for face_indices, inputs in dataset.load_batches(len(self._losses), self._device):
            if self._config.from_scratch:
                learning_rate_factor = compute_plateau_factor(self._losses, dataset.steps_per_epoch)
            else:
                learning_rate_factor = compute_warmup_factor(len(self._losses), step_count)
            if learning_rate_factor == 0:
                break
            loss = self._run_step(module, inputs, class_indices[face_indices], learning_rate_factor)
            self._losses.append(loss)

            is_end_of_epoch = len(self._losses) % dataset.steps_per_epoch == 0
            is_overdue = time.monotonic() - checkpoint_time > CHECKPOINT_INTERVAL_SECONDS
            if checkpoint_path and self._rank == 0 and (is_end_of_epoch or is_overdue):
                self._save_checkpoint(checkpoint_path)
                checkpoint_time = time.monotonic()
            report_progress(len(self._losses) / step_count)

    def _run_step(
        self,
        module: torch.nn.Module,
        inputs: Tensor,
        batch_classes: IntArray,
        learning_rate_factor: float,
    ) -> float:
        """Return the mean loss. `batch_classes` covers all processes, and `inputs` this one."""
        config = self._config
        rng = np.random.default_rng([config.seed, len(self._losses), CLASS_SAMPLING_STREAM])
        sampled_classes = self.class_centers.sample_classes(
            batch_classes, config.sampled_class_count, rng
        )
        targets = np.searchsorted(sampled_classes, batch_classes[self._rank :: self._world_size])
        # Both are copied before the forward pass, which a later copy would wait for.
        center_indices = torch.from_numpy(sampled_classes).to(self._device)
        target_indices = torch.from_numpy(targets).to(self._device)

        centers = self.class_centers.centers[center_indices].requires_grad_()
        loss = self._accumulate_gradients(module, inputs, centers, target_indices)
        assert centers.grad is not None
        if self._world_size > 1:
            for tensor in (centers.grad, loss):
                distributed.all_reduce(tensor)
                tensor /= self._world_size

        self._scaler.unscale_(cast(torch.optim.Optimizer, self._optimizer))
        gradient_norm = torch.nn.utils.clip_grad_norm_(
            self._network.parameters(), MAX_GRADIENT_NORM
        )
        if gradient_norm.isfinite():  # after an overflow, the scaler lowers the scale instead
            self._optimizer.apply_gradients(learning_rate_factor)
            center_learning_rate = max(config.learning_rate, config.mixing_learning_rate)
            self.class_centers.apply_gradient(
                center_indices,
                centers.grad / self._scaler.get_scale(),
                learning_rate_factor * center_learning_rate,
                config.weight_decay,
            )
        self._scaler.update()
        self._network.zero_grad()

        if not loss.isfinite():
            raise ModelError(
                f"Training diverged at step {len(self._losses) + 1} with "
                f"training.depth={config.depth}: choose a lower depth."
            )
        return float(loss)

    def _accumulate_gradients(
        self, module: torch.nn.Module, inputs: Tensor, centers: Tensor, targets: Tensor
    ) -> Tensor:
        """Backpropagate the mean loss of this process's faces, and return it."""
        config = self._config
        face_count = len(targets)
        micro_batch_count = 1
        if config.depth == "network":
            micro_batch_count = max(1, round(face_count / MICRO_BATCH_SIZES[self._device.type]))
        input_parts = inputs.tensor_split(micro_batch_count)
        target_parts = targets.tensor_split(micro_batch_count)

        mean_loss = torch.zeros((), device=self._device)
        for index in range(micro_batch_count):
            is_last = index == micro_batch_count - 1
            defers_sync = isinstance(module, DistributedDataParallel) and not is_last
            with cast(DistributedDataParallel, module).no_sync() if defers_sync else nullcontext():
                with torch.autocast(self._device.type, enabled=self._use_autocast):
                    [embeddings] = module(self._prepare_inputs(input_parts[index]))
                summed_loss = compute_arcface_loss(
                    embeddings,
                    centers,
                    target_parts[index],
                    config.logit_scale,
                    config.angular_margin,
                )
                loss = summed_loss / face_count
                torch.autograd.backward(self._scaler.scale(loss))
            mean_loss += loss.detach()
        return mean_loss

    def _prepare_inputs(self, inputs: Tensor) -> Tensor:
        """Crops are copied to the device as bytes, and normalized there."""
        inputs = inputs.to(self._device, non_blocking=True)
        if inputs.dtype != torch.uint8:
            return inputs.float()
        mean, std = self._pixel_normalization
        return (inputs.permute(0, 3, 1, 2) - mean) / std

    def _save_checkpoint(self, path: Path) -> None:
        checkpoint = {
            "network": self._network.state_dict(),
            "class_centers": self.class_centers.state_dict(),
            "momentum_buffers": self._optimizer.momentum_buffers,
            "scaler": self._scaler.state_dict(),
            "losses": self._losses,
        }
        with write_atomically(path) as temporary_path:
            torch.save(checkpoint, temporary_path)

    def _load_checkpoint(self, path: Path) -> None:
        checkpoint = torch.load(path, self._device)
        self._network.load_state_dict(checkpoint["network"])
        self.class_centers.load_state_dict(checkpoint["class_centers"])
        self._optimizer.momentum_buffers = checkpoint["momentum_buffers"]
        if checkpoint["scaler"]:  # empty in a checkpoint from the CPU
            self._scaler.load_state_dict(checkpoint["scaler"])
        self._losses = checkpoint["losses"]
