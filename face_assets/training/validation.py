"""The two kinds of data on which models are compared: a verification set, or held-out faces."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np
import polars as pl

from face_assets.training.fine_tuned_model import FineTunedModel
from face_assets.training.promotion import (
    PromotionDecision,
    decide_promotion_on_held_out_faces,
    decide_promotion_on_pairs,
)
from face_assets.training.training_config import Depth
from face_assets.training.verification_set import (
    VerificationSet,
    compute_pair_cosines,
    embed_both_views,
)
from face_assets.utils.arrays import FloatArray

# Maps rows of the face table to batches, in the same order, of the inputs of the trainable layers.
type FrozenOutputReader = Callable[[pl.DataFrame, Depth], Iterator[FloatArray]]


class Validator(Protocol):
    metric_name: ClassVar[str]

    def compute_outputs(self, model: FineTunedModel | None) -> FloatArray:
        """Run a model on the validation data. None stands for the bundle's recogniser."""

    def compare_outputs(self, baseline: FloatArray, candidate: FloatArray) -> PromotionDecision: ...


@dataclass(frozen=True)
class PairValidator:
    """Its outputs are the cosines of the pairs."""

    metric_name: ClassVar[str] = "accuracy on the verification set"
    verification_set: VerificationSet

    def compute_outputs(self, model: FineTunedModel | None) -> FloatArray:
        view_embeddings = self.verification_set.embeddings
        if model and model.depth == "embedding":
            view_embeddings = np.stack(list(model.embed_frozen_outputs(iter(view_embeddings))))
        elif model:
            crops = self.verification_set.crops
            view_embeddings = embed_both_views(model.recogniser.embed_crops, crops)
        image_indices = self.verification_set.pairs["first_image", "second_image"].to_numpy()
        return compute_pair_cosines(view_embeddings, image_indices)

    def compare_outputs(self, baseline: FloatArray, candidate: FloatArray) -> PromotionDecision:
        is_same_person = self.verification_set.pairs["is_same_person"].to_numpy()
        return decide_promotion_on_pairs(baseline, candidate, is_same_person)


@dataclass(frozen=True)
class HeldOutValidator:
    """Its outputs are the embeddings of the held-out faces."""

    metric_name: ClassVar[str] = "mean TAR on held-out clusters"
    held_out_faces: pl.DataFrame
    read_frozen_outputs: FrozenOutputReader
    embedding_dim: int
    impostor_cosine: float

    def compute_outputs(self, model: FineTunedModel | None) -> FloatArray:
        if self.held_out_faces.is_empty():
            return np.zeros((0, self.embedding_dim), np.float32)
        if model:
            frozen_outputs = self.read_frozen_outputs(self.held_out_faces, model.depth)
            batches = model.embed_frozen_outputs(frozen_outputs)
        else:
            batches = self.read_frozen_outputs(self.held_out_faces, "embedding")
        return np.concatenate(list(batches))

    def compare_outputs(self, baseline: FloatArray, candidate: FloatArray) -> PromotionDecision:
        return decide_promotion_on_held_out_faces(baseline, candidate, self.impostor_cosine)
