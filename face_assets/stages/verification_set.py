"""The user's verification set, aligned and embedded once."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from face_assets.execution.cache import StageCache
from face_assets.execution.output import StageOutput
from face_assets.execution.stage import Scope, Stage, define_stage
from face_assets.execution.task import Task
from face_assets.extraction.detection.detector import Detector
from face_assets.schemas import VERIFICATION_PAIRS
from face_assets.sources.verification_pairs import read_verification_pairs
from face_assets.stages.support.inputs import VerificationFiles
from face_assets.stages.support.model_loading import StockRecogniser
from face_assets.storage.stage_records import StageReport
from face_assets.training.verification_set import (
    VerificationSet,
    build_pair_table,
    crop_images,
    embed_both_views,
)

CROPS_FILE_NAME = "crops.npy"
EMBEDDINGS_FILE_NAME = "embeddings.npy"


class VerificationOutput(StageOutput):
    def load_verification_set(self) -> VerificationSet:
        return VerificationSet(
            crops=np.load(self.directory / CROPS_FILE_NAME, "r"),
            embeddings=np.load(self.directory / EMBEDDINGS_FILE_NAME),
            pairs=self.read_table(VERIFICATION_PAIRS),
        )


def _has_pairs(_stage: Stage[Any], cache: StageCache) -> bool:
    return bool(cache.store.settings.verification.pairs)


@define_stage(
    VerificationOutput, version=2, scope=Scope.PROJECT, is_asset=False, is_enabled=_has_pairs
)
def embed_verification_set(
    task: Task,
    files: VerificationFiles,
    forgotten_hashes: list[str],
    load_detector: Callable[[], Detector],
    recogniser: StockRecogniser,
) -> StageReport:
    """Crops and stock embeddings of the verification set's images."""
    pairs = read_verification_pairs(*files)
    contents = (image.read_bytes() if isinstance(image, Path) else image for image in pairs.images)
    image_hashes = [hashlib.sha256(content).hexdigest() for content in contents]
    is_image_kept = ~np.isin(image_hashes, forgotten_hashes)
    all_crops, _ = crop_images(pairs.images, load_detector, files.pairs_path)
    crops = all_crops[is_image_kept]
    pair_table = build_pair_table(pairs, is_image_kept)

    task.write_table(VERIFICATION_PAIRS, pair_table)
    np.save(task.output_directory / CROPS_FILE_NAME, crops)
    embeddings = embed_both_views(recogniser.load_model().embed_crops, crops)
    np.save(task.output_directory / EMBEDDINGS_FILE_NAME, embeddings)
    return StageReport(counts={"images": len(crops), "pairs": len(pair_table)})
