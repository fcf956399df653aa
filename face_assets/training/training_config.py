"""The training depths, and the hyperparameters of each."""

from dataclasses import dataclass
from typing import Literal

from face_assets.config import TrainingSettings

# What learns: the mixing layer alone, the last blocks too, or the whole network.
type Depth = Literal["embedding", "blocks", "network"]


@dataclass(frozen=True)
class TrainingConfig:
    depth: Depth
    epoch_count: int
    batch_size: int
    learning_rate: float  # of the recogniser's own layers
    mixing_learning_rate: float = 0.001
    weight_decay: float = 0.0
    logit_scale: float = 24.0  # s. ArcFace's 64 overfits the hardest faces of a few people
    angular_margin: float = 0.5  # m, in radians
    sampled_class_count: int = 16_384  # random classes in each step's loss, beside the batch's own
    from_scratch: bool = False
    use_cpu_bf16: bool = False  # a GPU always trains in mixed precision
    seed: int = 0


# benchmarks/retraining.py measures the gain of fine-tuning.
FINE_TUNING_CONFIGS: dict[Depth, TrainingConfig] = {
    # The whitening alone. ArcFace adds nothing to it at this depth, and needs torch.
    "embedding": TrainingConfig("embedding", epoch_count=0, batch_size=128, learning_rate=0.0),
    "blocks": TrainingConfig("blocks", epoch_count=3, batch_size=64, learning_rate=3e-4),
    "network": TrainingConfig("network", epoch_count=4, batch_size=128, learning_rate=1e-4),
}
# From the AMC paper (Zhang et al., 2021), with enough epochs to reach three plateaus.
FROM_SCRATCH_CONFIG = TrainingConfig(
    "network",
    epoch_count=60,
    batch_size=512,
    learning_rate=0.1,
    mixing_learning_rate=0.0,
    weight_decay=5e-4,
    logit_scale=64.0,
    sampled_class_count=100_000,
    from_scratch=True,
)


def get_default_config(depth: Depth, from_scratch: bool = False) -> TrainingConfig:
    return FROM_SCRATCH_CONFIG if from_scratch else FINE_TUNING_CONFIGS[depth]


def select_depth(settings: TrainingSettings, round_count: int) -> Depth | None:
    """Resolve `training.depth`, whatever the device. A single round trains nothing."""
    if round_count == 1:
        return None
    if settings.depth != "auto":
        return settings.depth
    if settings.from_scratch:
        return "network"
    return "blocks" if round_count > 2 else "embedding"
