"""The stage arguments that come from the project, each with the fingerprint that the cache uses."""

from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from face_assets.config import Settings, TrainingSettings
from face_assets.errors import ProjectError
from face_assets.execution.output import ALL_SHARDS
from face_assets.execution.stage import ProjectInput, select_setting
from face_assets.publishing.corrections.parser import Correction, read_corrections
from face_assets.sources.verification_pairs import is_bin_file, read_verification_pairs
from face_assets.stages.support import file_labels, model_loading
from face_assets.stages.support.excluded_sources import hash_excluded_files
from face_assets.stages.support.model_loading import StockRecogniser, load_bundle
from face_assets.storage.face_registry import FaceRegistry
from face_assets.storage.project_store import ProjectStore
from face_assets.utils.hashing import hash_file

# They change how a model is trained or when, but not what it learns.
OPERATIONAL_TRAINING_SETTINGS = {"retrain_share", "cache_gigabytes", "processes"}


class VerificationFiles(NamedTuple):
    pairs_path: Path
    image_directory: Path | None


class RetrainingOptions(NamedTuple):
    settings: TrainingSettings
    forgotten_hashes: list[str]
    checkpoint_directory: Path


@dataclass(frozen=True)
class Registries:
    """The state that publishing reads and updates, so that names and ids outlast a run."""

    dataset_directory: Path
    identity_registry_path: Path
    correction_targets_path: Path
    face_registry: FaceRegistry
    forgotten_hashes: list[str]
    has_forgotten_templates: bool
    is_removal_allowed: bool
    source_names: list[str]


def _get_attribute(name: str, store: ProjectStore, _shard: str) -> Any:
    return attrgetter(name)(store)


def _dump_settings(names: set[str] | None, store: ProjectStore, _shard: str) -> dict[str, Any]:
    return store.settings.model_dump(mode="json", include=names)


def _get_shard_files(store: ProjectStore, shard: str) -> pl.DataFrame:
    return store.file_index.get_shard_files(shard)


def _fingerprint_shard_files(store: ProjectStore, shard: str) -> object:
    return _get_shard_files(store, shard).drop("path", "label").write_json()


def _read_forgotten_hashes(store: ProjectStore, shard: str) -> list[str]:
    return store.forgotten.read_photo_hashes(None if shard == ALL_SHARDS else shard)


def _get_bundle(store: ProjectStore, _shard: str) -> object:
    return load_bundle(store)


def _get_detector_loader(store: ProjectStore, _shard: str) -> object:
    return partial(model_loading.load_detector, store)


def _fingerprint_model(role: str, store: ProjectStore, _shard: str) -> object:
    return getattr(load_bundle(store), role).digest, store.settings.precision


def _get_stock_recogniser(store: ProjectStore, _shard: str) -> StockRecogniser:
    def get_activation_budget(shard: str) -> float:
        file_fraction = len(_get_shard_files(store, shard)) / len(store.file_index.files)
        return store.settings.training.cache_gigabytes * 1e9 * file_fraction

    return StockRecogniser(
        file=load_bundle(store).recogniser,
        precision=store.settings.precision,
        training_depth=model_loading.get_training_depth(store),
        load_model=partial(model_loading.load_recogniser, store),
        load_model_with_activations=partial(model_loading.load_recogniser_with_activations, store),
        get_activation_budget=get_activation_budget,
    )


def _locate_saved_cleaner(store: ProjectStore, _shard: str) -> Path | None:
    file_name = store.settings.amc.cleaner
    return store.layout.root / file_name if file_name else None


def _fingerprint_saved_cleaner(store: ProjectStore, shard: str) -> object:
    path = _locate_saved_cleaner(store, shard)
    return path and hash_file(path)


def _locate_verification_files(store: ProjectStore, _shard: str) -> VerificationFiles:
    return VerificationFiles(*store.settings.verification.resolve_paths(store.layout.root))


def _fingerprint_verification_files(store: ProjectStore, shard: str) -> object:
    files = _locate_verification_files(store, shard)
    images = [] if is_bin_file(files.pairs_path) else read_verification_pairs(*files).images
    change_times = [image.stat().st_ctime_ns for image in images if isinstance(image, Path)]
    return _fingerprint_pairs(store, shard), change_times


def _get_retraining_options(store: ProjectStore, shard: str) -> RetrainingOptions:
    checkpoint_directory = store.layout.stages_directory / "training"
    forgotten_hashes = _read_forgotten_hashes(store, shard)
    return RetrainingOptions(store.settings.training, forgotten_hashes, checkpoint_directory)


def _fingerprint_pairs(store: ProjectStore, shard: str) -> object:
    """The pairs are a file, or a directory of CFP's lists."""
    path = _locate_verification_files(store, shard).pairs_path
    if path.is_dir():
        return [hash_file(each) for each in sorted(path.rglob("*.txt"))]
    return hash_file(path)


def _fingerprint_retraining_options(store: ProjectStore, shard: str) -> object:
    """A change of any of these trains a new model, however few faces have changed."""
    settings = store.settings
    # An earlier model may have been trained on the people who are now excluded.
    exclusion = {"exclude": hash_excluded_files(store)} if store.excluded_sources else {}
    return exclusion | {
        "training": settings.training.model_dump(exclude=OPERATIONAL_TRAINING_SETTINGS),
        "depth": model_loading.get_training_depth(store),
        "labels": settings.labels,
        "pairs": settings.verification.pairs and _fingerprint_pairs(store, shard),
        "request": store.get_retraining_request(),
    }


def _read_corrections(store: ProjectStore, _shard: str) -> list[Correction]:
    return read_corrections(store.layout.corrections_path)


def _fingerprint_corrections(store: ProjectStore, shard: str) -> object:
    return [correction.cells for correction in _read_corrections(store, shard)]


def _open_registries(store: ProjectStore, shard: str) -> Registries:
    layout = store.layout
    return Registries(
        dataset_directory=layout.dataset_directory,
        identity_registry_path=layout.identity_registry_path,
        correction_targets_path=layout.correction_targets_path,
        face_registry=store.face_registry,
        forgotten_hashes=_read_forgotten_hashes(store, shard),
        has_forgotten_templates=store.forgotten.has_templates,
        is_removal_allowed=layout.removal_permit_path.exists(),
        source_names=store.indexed_source_names,
    )


def select_all_settings(pipeline_round_count: int) -> ProjectInput:
    """Return the input of the stage that records every setting."""

    def get_settings(store: ProjectStore, _shard: str) -> Settings:
        if store.settings.rounds > pipeline_round_count:
            raise ProjectError(
                f"rounds={store.settings.rounds}, but Dagster has loaded only "
                f"{pipeline_round_count} rounds: reload the definitions."
            )
        return store.settings

    return ProjectInput(get_settings, partial(_dump_settings, None))


def _select_clustering_settings(*section_names: str) -> ProjectInput:
    names = {"signature", "candidates", *section_names}
    return ProjectInput(partial(_get_attribute, "settings"), partial(_dump_settings, names))


SOURCE = ProjectInput(partial(_get_attribute, "source"))  # SHARD_FILES fingerprints its content
SHARD_FILES = ProjectInput(_get_shard_files, _fingerprint_shard_files, is_config=False)
IS_ALIGNED = ProjectInput(
    partial(_get_attribute, "is_aligned"), partial(_get_attribute, "is_aligned")
)
FORGOTTEN_HASHES = ProjectInput(_read_forgotten_hashes, _read_forgotten_hashes, is_config=False)
FACE_REGISTRY = ProjectInput(partial(_get_attribute, "face_registry"))
BUNDLE = ProjectInput(_get_bundle)
DETECTOR = ProjectInput(_get_detector_loader, partial(_fingerprint_model, "detector"))
RECOGNISER = ProjectInput(_get_stock_recogniser, partial(_fingerprint_model, "recogniser"))
MIRROR_YAW = select_setting("mirror_yaw", is_config=False)  # stored embeddings stay valid
MERGE_SETTINGS = _select_clustering_settings("search", "merge")
PRUNE_SETTINGS = _select_clustering_settings("merge", "prune")
LABELS = ProjectInput(file_labels.read_label_inputs, file_labels.fingerprint_labels)
SAVED_CLEANER = ProjectInput(_locate_saved_cleaner, _fingerprint_saved_cleaner)
VERIFICATION_FILES = ProjectInput(_locate_verification_files, _fingerprint_verification_files)
RETRAINING_OPTIONS = ProjectInput(_get_retraining_options, _fingerprint_retraining_options)
CORRECTIONS = ProjectInput(_read_corrections, _fingerprint_corrections, is_config=False)
REGISTRIES = ProjectInput(_open_registries, partial(_get_attribute, "indexed_source_names"))
