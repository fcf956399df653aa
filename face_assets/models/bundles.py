"""Finding the detector and the recogniser among a directory's ONNX files."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from face_assets.errors import ModelError
from face_assets.models.bundle_settings import (
    SETTINGS_FILE_NAME,
    RecogniserProperties,
    read_bundle_settings,
)
from face_assets.models.constants import BUNDLE_NAMES
from face_assets.models.downloads import fetch_bundle
from face_assets.models.model_file import ModelFile

IMMICH_SUBDIRECTORIES = ("detection", "recognition")
ROLE_REQUIREMENTS = {"detector": "SCRFD with landmarks, or YuNet", "recogniser": "112 x 112 input"}

ChangeTimes = frozenset[tuple[Path, int]]  # each file's ctime, in ns


@dataclass(frozen=True)
class ModelBundle:
    detector: ModelFile
    recogniser: ModelFile

    def list_files(self) -> list[Path]:
        return [*self.detector.list_files(), *self.recogniser.list_files()]


def find_bundle(name_or_path: str | Path, base_directory: Path) -> ModelBundle:
    """Return the bundle with this name, or in this directory relative to `base_directory`.

    The bundle is opened again only if one of its files has changed since the last call.
    """
    if name_or_path in BUNDLE_NAMES:
        directory = fetch_bundle(str(name_or_path))
    else:
        directory = base_directory / Path(name_or_path).expanduser()
    if not directory.is_dir():
        raise ModelError(
            f"No models at {name_or_path}: give a directory of ONNX files, "
            f"or one of {', '.join(BUNDLE_NAMES)}."
        )
    directory = directory.resolve()
    directory_times = _read_change_times(_list_directory(directory))
    bundle, bundle_times = _open_cached_bundle(directory, directory_times)
    if bundle_times != _read_change_times(bundle.list_files()):  # these may be in any subdirectory
        _open_cached_bundle.cache_clear()
        bundle, _ = _open_cached_bundle(directory, directory_times)
    return bundle


def open_bundle(directory: Path) -> ModelBundle:
    """Identify the models by their inputs and outputs, unless bundle.toml names their files."""
    settings = read_bundle_settings(directory)
    paths = filter(_is_onnx_file, _list_directory(directory))
    files = [ModelFile(path) for path in paths]

    detector_files = _get_stated_file(directory, "detector", settings.detector.file) or files
    detectors = [file for file in detector_files if file.signature.is_detector]
    detector = _require_one_model(detectors, "detector", directory, settings.detector.file)

    stated_path = settings.recogniser.file
    properties = settings.recogniser.get_properties()
    recognisers = _list_recognisers(_get_stated_file(directory, "recogniser", stated_path) or files)
    recogniser = _require_one_model(recognisers, "recogniser", directory, stated_path)
    _check_embedding_output(recogniser, properties)
    if properties:
        recogniser = ModelFile(recogniser.path, properties)
    return ModelBundle(detector, recogniser)


@lru_cache(1)
def _open_cached_bundle(
    directory: Path, _cache_key: ChangeTimes
) -> tuple[ModelBundle, ChangeTimes]:
    bundle = open_bundle(directory)
    return bundle, _read_change_times(bundle.list_files())


def _read_change_times(paths: Iterable[Path]) -> ChangeTimes:
    return frozenset((path, path.stat().st_ctime_ns) for path in paths if path.is_file())


def _list_directory(directory: Path) -> list[Path]:
    subdirectories = filter(Path.is_dir, (directory / name for name in IMMICH_SUBDIRECTORIES))
    return sorted(path for parent in (directory, *subdirectories) for path in parent.iterdir())


def _is_onnx_file(path: Path) -> bool:
    return path.suffix.lower() == ".onnx" and not path.name.startswith(".")


def _get_stated_file(directory: Path, role: str, stated_path: Path | None) -> list[ModelFile]:
    """Return the file that bundle.toml names for `role`, as a list of at most one candidate."""
    if stated_path is None:
        return []
    if not (directory / stated_path).is_file():
        raise ModelError(
            f"{directory / SETTINGS_FILE_NAME} has {role}.file='{stated_path}', which is not a "
            "file. Give a path relative to that directory."
        )
    return [ModelFile(directory / stated_path)]


def _list_recognisers(files: list[ModelFile]) -> list[ModelFile]:
    """Prefer a plain recogniser: a symbolic size or several outputs fit other networks too."""
    crop_models = [file for file in files if file.signature.accepts_crops]
    plain_recognisers = [file for file in crop_models if file.signature.is_plain_recogniser]
    return plain_recognisers or [file for file in crop_models if file.signature.embedding_outputs]


def _require_one_model(
    candidates: list[ModelFile], role: str, directory: Path, stated_path: Path | None
) -> ModelFile:
    if not candidates:
        location = (
            f"in {directory / stated_path}"
            if stated_path
            else (f"among the .onnx files in {directory}")
        )
        raise ModelError(f"No face {role} ({ROLE_REQUIREMENTS[role]}) {location}.")
    if len(candidates) > 1:
        names = ", ".join(str(file.path.relative_to(directory)) for file in candidates)
        raise ModelError(
            f"{directory} holds more than one {role} ({names}): keep one, "
            f"or set {role}.file in {SETTINGS_FILE_NAME}."
        )
    return candidates[0]


def _check_embedding_output(recogniser: ModelFile, properties: RecogniserProperties | None) -> None:
    output_names = recogniser.signature.embedding_outputs
    remedy = f"Set recogniser.output in {SETTINGS_FILE_NAME} to one of: {', '.join(output_names)}."
    if properties and properties.output is not None:
        if properties.output not in output_names:
            raise ModelError(
                f"{recogniser.path} has no embedding output named '{properties.output}'. {remedy}"
            )
    elif len(output_names) > 1:
        raise ModelError(f"{recogniser.path} has several outputs that may be embeddings. {remedy}")
