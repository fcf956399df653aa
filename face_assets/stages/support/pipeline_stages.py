"""Named access to the stages of a pipeline."""

from typing import Any, NamedTuple

from face_assets.execution.output import StageOutput
from face_assets.execution.stage import Stage
from face_assets.stages.alignment import FaceOutput
from face_assets.stages.retraining import ModelOutput
from face_assets.stages.support.assignments import AssignmentOutput
from face_assets.stages.support.embedding_output import EmbeddingOutput


class Round(NamedTuple):
    embeddings: Stage[EmbeddingOutput]
    searched: Stage[StageOutput]
    merged: Stage[AssignmentOutput]
    pruned: Stage[AssignmentOutput]
    labels: Stage[AssignmentOutput]
    model: Stage[ModelOutput]


class Pipeline(NamedTuple):
    canvases: Stage[StageOutput]
    faces: Stage[FaceOutput]
    quality: Stage[StageOutput]
    rounds: list[Round]
    dataset: Stage[StageOutput]

    @property
    def assets(self) -> list[Stage[Any]]:
        """The stages that Dagster shows, in topological order."""
        return [stage for stage in self.dataset.lineage if stage.function.is_asset]
