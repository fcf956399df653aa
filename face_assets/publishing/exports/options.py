"""The options of an export."""

from dataclasses import dataclass

from face_assets.errors import InputError
from face_assets.models.constants import CROP_SIZE
from face_assets.publishing.exports.formats import EXPORT_FORMATS

DATASET_STAGE = "dataset"
MIN_CROP_SIZE = 16
MAX_CROP_SIZE = 1024


@dataclass(frozen=True)
class ExportOptions:
    format: str  # a key of EXPORT_FORMATS
    stage: str = DATASET_STAGE
    originals: bool = False  # export whole photos instead of crops
    min_faces: int | None = None  # of an identity. None selects the format's default
    max_faces: int | None = None
    validation: float | None = None  # the fraction of identities to hold out
    new_split: bool = False  # ignore the splits of previous exports
    crop_size: int = CROP_SIZE  # px
    margin: float = 0.0  # added on each side, as a fraction of the standard crop's width
    embeddings: bool = False

    def __post_init__(self) -> None:
        self._check_values()
        self._check_combination()

    @property
    def is_intermediate_stage(self) -> bool:
        return self.stage != DATASET_STAGE

    @property
    def needs_warping(self) -> bool:
        return (self.crop_size, self.margin) != (CROP_SIZE, 0)

    def _check_values(self) -> None:
        if self.format not in EXPORT_FORMATS:
            raise InputError(
                f"format={self.format!r} is unknown: use one of {', '.join(EXPORT_FORMATS)}."
            )
        for name, value in (("min_faces", self.min_faces), ("max_faces", self.max_faces)):
            if value is not None and value < 1:
                raise InputError(f"{name}={value} must be at least 1.")
        if self.validation is not None and not 0 <= self.validation <= 1:
            raise InputError(f"validation={self.validation} must be a fraction from 0 to 1.")
        if not MIN_CROP_SIZE <= self.crop_size <= MAX_CROP_SIZE:
            raise InputError(
                f"crop_size={self.crop_size} must be from {MIN_CROP_SIZE} to {MAX_CROP_SIZE} px."
            )
        if not 0 <= self.margin <= 1:
            raise InputError(f"margin={self.margin} must be a fraction from 0 to 1.")

    def _check_combination(self) -> None:
        formats = [name for name, entry in EXPORT_FORMATS.items() if entry.supports_any_image]
        if (self.originals or self.is_intermediate_stage) and self.format not in formats:
            raise InputError(
                f"--stage and --originals need --format {' or '.join(formats)}, not {self.format}."
            )
        if self.originals and self.needs_warping:
            raise InputError("--crop-size and --margin apply to crops: omit them with --originals.")
        if self.embeddings and not EXPORT_FORMATS[self.format].supports_embeddings:
            raise InputError(f"--embeddings needs --format parquet, not {self.format}.")
        if self.is_intermediate_stage and (self.validation or self.new_split):
            raise InputError(
                "--validation and --new-split divide the dataset's identities: "
                f"omit them with --stage {self.stage}."
            )
