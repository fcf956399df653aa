"""The user's corrections as an input of retraining, where they fix the training labels."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl

from face_assets.execution.stage import ProjectInput
from face_assets.publishing.corrections.corrector import apply_corrections
from face_assets.publishing.corrections.parser import Correction, read_corrections
from face_assets.stages.alignment import FaceOutput
from face_assets.stages.support.assignments import AssignmentOutput
from face_assets.stages.support.embedding_output import EmbeddingOutput
from face_assets.storage.project_store import ProjectStore


@dataclass(frozen=True)
class TrainingCorrections:
    corrections: list[Correction]
    manifest_path: Path
    anchors_path: Path

    def read_clusters(
        self, labels: AssignmentOutput, faces: FaceOutput, embeddings: EmbeddingOutput
    ) -> pl.DataFrame:
        """Return the `face_id` and corrected `cluster` of each face that `labels` lists."""
        assignments = labels.read_assignments()
        if not self.corrections:
            return assignments["face_id", "cluster"]
        all_faces = faces.read_columns("source", "sha256")
        corrected = apply_corrections(
            all_faces.join(assignments, "face_id", "left", maintain_order="left"),
            self.corrections,
            lambda face_ids: embeddings.all_faces.load_centered_embeddings(face_ids),
            self.manifest_path,
            self.anchors_path,
        )
        clusters = corrected.faces["face_id", "cluster"]
        return clusters.join(assignments, "face_id", "semi", maintain_order="left")


def _read_training_corrections(store: ProjectStore, _shard: str) -> TrainingCorrections:
    layout = store.layout
    corrections = read_corrections(layout.corrections_path)
    return TrainingCorrections(corrections, layout.manifest_path, layout.correction_targets_path)


# It has no fingerprint: a correction starts no training, but every later training uses it.
TRAINING_CORRECTIONS = ProjectInput(_read_training_corrections)
