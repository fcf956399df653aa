"""The settings: their types and defaults, their TOML file, and changes to them by dotted name."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from contextlib import suppress
from numbers import Real
from pathlib import Path, PurePath
from typing import Annotated, Any, Literal, Self

import tomlkit
from pydantic import BaseModel, ByteSize, ConfigDict, Field, ValidationError, model_validator
from pydantic.fields import FieldInfo
from tomlkit.exceptions import TOMLKitError

from face_assets.errors import InputError, SettingsError

SETTINGS_FILE = "face-assets.toml"
PROJECT_FORMAT = 1
INPUT_PATH_SETTINGS = (
    "amc.source",
    "amc.kept",
    "amc.cleaner",
    "verification.pairs",
    "verification.images",
)
PATH_SETTINGS = frozenset({"models", "labels", *INPUT_PATH_SETTINGS})
LOCATION_LIST_SETTINGS = frozenset({"photos", "exclude"})  # a path or URL, or a list of them
LABEL_MODES = ("none", "folders")  # any other value of `labels` is the path of a label file
MIN_MEMORY_LIMIT_BYTES = 500_000_000  # the libraries alone take about this much
BOOLEAN_OR_NUMBER_PATTERN = r"true|false|-?(0|[1-9][0-9]*)(\.[0-9]+)?(e[+-]?[0-9]+)?"

Fraction = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=1)] | Literal["auto"]
Threshold = Annotated[float, Field(gt=0, lt=2)] | Literal["auto"]  # a cosine distance
Device = Literal["auto", "cpu", "cuda"]
MemoryLimit = Annotated[ByteSize, Field(ge=MIN_MEMORY_LIMIT_BYTES)] | Literal["auto"]
CropLayout = Literal["files", "shards"]


def _check_less_than(
    lower_name: str, lower: float | str, upper_name: str, upper: float | str
) -> None:
    if isinstance(lower, str) or isinstance(upper, str):  # "auto"
        return
    if lower >= upper:
        raise ValueError(f"{lower_name} ({lower}) must be less than {upper_name} ({upper})")


class SettingsSection(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class QualitySettings(SettingsSection):
    min_side: float = Field(32, ge=0, description="Of the face's box, in pixels of the photo")
    min_contrast: float = Field(18, ge=0, description="In gray levels")
    min_visible: Fraction = Field(0.8, description="Fraction of the landmarks inside the photo")
    min_sharpness: float = Field(0.08, ge=0, description="A sharp face has about 0.18")
    min_detector_score: Fraction = Field(0.5, description="A lower score is not a face")


class SearchSettings(SettingsSection):
    micro_threshold: Threshold = Field("auto", description="Closer faces are near duplicates")
    small_threshold: Threshold = Field("auto", description="Closer faces join one cluster")

    @model_validator(mode="after")
    def _check_threshold_order(self) -> Self:
        _check_less_than(
            "micro_threshold", self.micro_threshold, "small_threshold", self.small_threshold
        )
        return self


class PassSettings(SettingsSection):
    threshold: Threshold = Field("auto", description="For the distance between two clusters")
    decay: float = Field(0.0005, ge=0, le=0.5, description="Tightens the threshold in each pass")
    max_passes: int = Field(9, ge=0, le=1000, description="0 disables the stage")
    min_fall: Fraction = Field(
        0.005, description="Stop when a pass removes a smaller fraction of the clusters"
    )


class AmcSettings(SettingsSection):
    link_cosine: Fraction | Literal["auto"] = Field("auto", description="λ, for the pseudo-labels")
    gamma: Fraction = Field(0.6, description="The source domain's weight in the meta loss")
    steps: Annotated[int, Field(ge=0, le=100_000)] | Literal["auto"] = Field(
        "auto", description="Meta-learning steps. auto: the GCN trains only on a real source"
    )
    adapter: bool = Field(True, description="Learn a threshold for each label")
    inputs: Literal["scores", "embeddings"] = Field(
        "scores", description="The cleaner's input features. The paper uses embeddings"
    )
    source: str = Field("", description="A real source domain: labeled directories, or a train.rec")
    kept: str = Field("", description="A list of the source's files that its cleaned edition kept")
    cleaner: str = Field("", description="A saved cleaner.pt to use instead of training one")

    @model_validator(mode="after")
    def _check_source_options(self) -> Self:
        if bool(self.source) != bool(self.kept):
            raise ValueError("a real source domain needs both source and kept")
        return self


class TrainingSettings(SettingsSection):
    depth: Literal["auto", "embedding", "blocks", "network"] = Field(
        "auto", description="The trainable layers: embedding, blocks or network"
    )
    from_scratch: bool = Field(False, description="Train the whole network from random weights")
    epochs: Count = Field("auto", description="Iterations over the training faces")
    max_faces: Count = Field("auto", description="The maximum size of the training sample")
    min_people: int = Field(32, ge=2, description="With fewer identities, training is skipped")
    processes: Count = Field("auto", description="For the whole network. auto: one for each GPU")
    target_accuracy: Fraction = Field(1.0, description="Rounds stop once a model has reached it")
    retrain_share: Fraction = Field(
        0.25, description="Retrain once this fraction of the faces has changed"
    )
    cache_gigabytes: float = Field(20, ge=0, description="Disk space for the activation cache")

    @model_validator(mode="after")
    def _check_depth(self) -> Self:
        if self.from_scratch and self.depth not in ("auto", "network"):
            raise ValueError(f"from_scratch needs depth network, not {self.depth}")
        return self


class VerificationSettings(SettingsSection):
    pairs: str = Field("", description="Your verification set: a pairs.txt or a .bin")
    images: str = Field("", description="The directory of a pairs.txt's images, if not its own")

    def resolve_paths(self, root: Path) -> tuple[Path, Path | None]:
        """Return the pairs file and the images directory. Both may be relative to `root`."""
        images_directory = root / self.images if self.images else None
        return root / self.pairs, images_directory


class WatchSettings(SettingsSection):
    settle_seconds: float = Field(20, ge=0, description="The sensor defers files newer than this")
    interval_seconds: int = Field(30, ge=1, description="The sensor's polling interval")
    schedule: str = Field("0 2 * * *", description="When to backfill, as cron in UTC")


class ClusteringSettings(SettingsSection):
    """The settings of `face-assets cluster`, which a project has too."""

    device: Device = Field("auto", description="cpu or cuda. auto: cuda if a GPU is available")
    memory_limit: MemoryLimit = Field("auto", description="Such as 4GB. auto: half of the memory")
    signature: Literal["mean", "sampled"] = Field("mean", description="What represents a cluster")
    candidates: int = Field(9, ge=1, le=100, description="The N of each cluster's top N neighbors")
    search: SearchSettings = SearchSettings()
    merge: PassSettings = PassSettings()
    prune: PassSettings = PassSettings()

    @model_validator(mode="after")
    def _check_threshold_order(self) -> Self:
        _check_less_than(
            "merge.threshold", self.merge.threshold, "prune.threshold", self.prune.threshold
        )
        return self


class Settings(ClusteringSettings):
    format: Literal[1] = 1
    photos: str | Path | Annotated[list[str], Field(min_length=1)]
    models: str = Field("buffalo_l", description="A bundle's name, or a directory of ONNX files")
    labels: str = Field("none", min_length=1, description="none, folders, or a label file")
    label_level: Count = Field("auto", description="For folders: the depth of the names, from 1")
    label_column: str = Field("", description="For a label file: a column's name or number")
    exclude: str | list[str] = Field([], description="Test sets, whose people are removed")
    aligned: bool = Field(False, description="The photos are 112 px crops: skip detection")
    rounds: int = Field(2, ge=1, le=10, description="Retrain between them. 1 trains nothing")
    many_machines: bool = Field(False, description="Distribute the work over cluster workers")
    precision: Literal["auto", "f32", "bf16"] = Field("auto", description="auto: bf16 if native")
    shard_size: int = Field(4096, ge=1, le=100_000, description="Files in each new shard")
    crop_layout: CropLayout = Field("files", description="shards: publish one zip for each shard")
    thorough: bool = Field(False, description="Retry detection on more photos, rotated")
    include_system_directories: bool = Field(False, description="Read trash and cache directories")
    mirror_yaw: float = Field(40, ge=0, description="Also embed the mirror image above this yaw")
    quality: QualitySettings = QualitySettings()
    amc: AmcSettings = AmcSettings()
    training: TrainingSettings = TrainingSettings()
    verification: VerificationSettings = VerificationSettings()
    watch: WatchSettings = WatchSettings()


def validate_settings[Model: SettingsSection](
    model: type[Model], values: Mapping[str, Any], origin: object
) -> Model:
    """Return the settings, or raise for the first invalid one. `origin` prefixes the message."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        details = error.errors()[0]
        # The location of an error in a union also has parts such as "constrained-float".
        name = ".".join(part for part in map(str, details["loc"]) if part.isidentifier())
        problem = details["msg"].removeprefix("Value error, ")
        if details["type"] == "extra_forbidden":
            problem = "no such setting"
        elif details["type"] not in ("missing", "value_error"):
            problem += f", not {details['input']!r}"
        message = ": ".join(part for part in (str(origin), name, problem) if part)
        raise SettingsError(f"{message}.") from error


# The settings file.


def read_settings(path: Path) -> Settings:
    return validate_settings(Settings, read_settings_document(path).unwrap(), path)


def read_settings_document(path: Path) -> tomlkit.TOMLDocument:
    """Return the file's content with its comments, without validating the settings."""
    try:
        document = tomlkit.parse(path.read_text("utf-8-sig"))
    except (FileNotFoundError, NotADirectoryError) as error:
        raise InputError(
            f"{path.parent} is not a project: it has no {SETTINGS_FILE}. "
            f"Create one with `face-assets scan {path.parent} --photos DIR`."
        ) from error
    except UnicodeDecodeError as error:
        raise SettingsError(f"{path} is not UTF-8 text: save it as UTF-8.") from error
    except TOMLKitError as error:
        raise SettingsError(f"{path}: {error}") from error
    file_format = document.get("format")
    if isinstance(file_format, int) and file_format > PROJECT_FORMAT:
        raise SettingsError(
            f"{path} has format {file_format}, from a newer Face Assets: upgrade to open it."
        )
    return document


def create_settings_document() -> tomlkit.TOMLDocument:
    """Return a settings file with each default as a comment, so that a release can change it."""
    top_level_lines = [
        "# Face Assets settings. Uncomment a line to change its default.",
        f"format = {PROJECT_FORMAT}",
    ]
    section_lines = []
    for name, field in Settings.model_fields.items():
        if isinstance(field.default, SettingsSection):
            section_lines += ["", f"[{name}]"]
            for key, section_field in type(field.default).model_fields.items():
                section_lines.append(f"# {_format_default(key, section_field)}")
        elif name == "models":  # pinned, because an upgrade must not change a project's bundle
            top_level_lines.append(_format_default(name, field))
        elif field.description:
            top_level_lines.append(f"# {_format_default(name, field)}")
    return tomlkit.parse("\n".join([*top_level_lines, *section_lines, ""]))


def _format_default(name: str, field: FieldInfo) -> str:
    return f"{name} = {tomlkit.item(field.default).as_string()}  # {field.description}"


# Changes. A name is dotted, as in "merge.threshold". A value is text as `--set` gives it, a
# number, a boolean, a path, or a mapping of a section's changes.


def parse_clustering_settings(changes: Mapping[str, object] | None) -> ClusteringSettings:
    values: dict[str, Any] = {}
    apply_setting_changes(values, changes or {})
    return validate_settings(ClusteringSettings, values, "settings")


def apply_setting_changes(
    document: MutableMapping[str, Any], changes: Mapping[str, object]
) -> None:
    """Write the changes into `document`, creating sections as needed. Values are not validated."""
    for name, text in normalize_setting_changes(changes.items()).items():
        if name == "format":
            raise SettingsError(
                f"format={text}: the format is the version of the project's files, "
                "and no setting changes it."
            )
        *section_names, key = name.split(".")
        section = document
        for section_name in section_names:
            section = section.setdefault(section_name, {})
            if not isinstance(section, MutableMapping):
                raise SettingsError(f"{name}: no such setting.")
        if name in LOCATION_LIST_SETTINGS:
            locations = parse_text_list(text)
            section[key] = locations[0] if len(locations) == 1 else locations
        else:
            is_text = name in PATH_SETTINGS or name == "label_column"
            section[key] = text if is_text else _parse_value(text)


def parse_text_list(text: str) -> list[str]:
    """Return the non-empty strings of a JSON array. Any other text is one string."""
    values = [text]
    with suppress(ValueError):
        if text.startswith("["):
            values = json.loads(text)
    return [str(value) for value in values if value != ""]


def normalize_setting_changes(changes: Iterable[tuple[str, object]]) -> dict[str, str]:
    """Return each dotted name with its value as text. Raise if a name has two different values."""
    texts_by_name: dict[str, str] = {}
    for name, text in _flatten_changes(changes):
        first_text = texts_by_name.setdefault(name, text)
        if first_text.lower() != text.lower():
            raise SettingsError(f"{name} is given twice, as {first_text!r} and as {text!r}.")
    return texts_by_name


def _flatten_changes(
    changes: Iterable[tuple[str, object]], name_prefix: str = ""
) -> Iterator[tuple[str, str]]:
    for key, value in changes:
        name = f"{name_prefix}{key}"
        if isinstance(value, Mapping):
            yield from _flatten_changes(value.items(), f"{name}.")
        elif isinstance(value, list | tuple) and name in LOCATION_LIST_SETTINGS:
            yield name, json.dumps(list(map(str, value)), ensure_ascii=False)
        elif isinstance(value, str | PurePath | Real):
            yield name, str(value)
        else:
            raise SettingsError(f"{name}={value!r}: give a string, number, boolean or path.")


def _parse_value(text: str) -> object:
    if re.fullmatch(BOOLEAN_OR_NUMBER_PATTERN, text.lower()):
        return tomlkit.value(text.lower())
    return text
