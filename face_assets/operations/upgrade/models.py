"""Keeping the release's retrained models, since training again would give other ones."""

from pathlib import Path

from face_assets.execution.cache import StageCache
from face_assets.operations.upgrade.records import (
    is_output_reusable,
    read_released_record,
    write_adopted_record,
)
from face_assets.pipeline import VERIFICATION, build_pipeline
from face_assets.stages.support.inputs import OPERATIONAL_TRAINING_SETTINGS
from face_assets.stages.support.model_loading import load_bundle
from face_assets.storage.stage_records import StageReport

RELEASED_STAGE_VERSION = 1


def adopt_models(cache: StageCache) -> None:
    """Adopt each intact model that the release would keep under the present settings."""
    starting_directory = None
    for stages in build_pipeline(cache.store.settings.rounds).rounds:
        directory = cache.open_output(stages.model).directory
        if record := read_released_record(directory):
            config = _build_released_config(cache, starting_directory)
            if not is_output_reusable(directory, RELEASED_STAGE_VERSION, config):
                return
            report = StageReport(**record["report"], metrics=record["report"]["facts"])
            write_adopted_record(directory, cache.compute_config_hash(stages.model), report)
        starting_directory = directory


def _build_released_config(cache: StageCache, starting_directory: Path | None) -> object:
    store = cache.store
    settings = store.settings
    starting_digest = load_bundle(store).recogniser.digest
    if starting_directory:
        starting_digest = (starting_directory / "sha256.txt").read_text()
    verification_record = read_released_record(cache.open_output(VERIFICATION).directory) or {}
    return [
        (starting_digest, settings.precision),
        settings.training.model_dump(exclude=OPERATIONAL_TRAINING_SETTINGS),
        settings.training.depth == "auto" and settings.rounds > 2,
        settings.labels,
        bool(settings.verification.pairs) and verification_record.get("digest"),
        store.get_retraining_request(),
    ]
