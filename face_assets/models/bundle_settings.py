"""The optional bundle.toml, which states what cannot be inferred from a bundle's ONNX files."""

import tomllib
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, PositiveFloat, ValidationError

from face_assets.errors import ModelError

SETTINGS_FILE_NAME = "bundle.toml"


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class RecogniserProperties(_Section):
    """How to feed a recogniser and read its result. A property that is None is inferred.

    The network receives (pixel - mean) / std, for pixels from 0 to 255. Three values of `mean` or
    `std` are in the order of `channel_order`.
    """

    channel_order: Literal["rgb", "bgr"] | None = None
    mean: float | tuple[float, float, float] | None = None
    std: PositiveFloat | tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None
    output: str | None = None


class DetectorSection(_Section):
    file: Path | None = None


class RecogniserSection(RecogniserProperties):
    file: Path | None = None

    def get_properties(self) -> RecogniserProperties | None:
        """Return None if the section states nothing besides `file`."""
        stated_values = self.model_dump(exclude={"file"}, exclude_none=True)
        return RecogniserProperties(**stated_values) if stated_values else None


class BundleSettings(_Section):
    detector: DetectorSection = DetectorSection()
    recogniser: RecogniserSection = RecogniserSection()


def read_bundle_settings(directory: Path) -> BundleSettings:
    path = directory / SETTINGS_FILE_NAME
    if not path.exists():
        return BundleSettings()
    try:
        return BundleSettings.model_validate(tomllib.loads(path.read_text("utf-8-sig")))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise ModelError(f"{path} is not valid TOML: {error}.") from error
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"][:2]))
        raise ModelError(
            f"{path} has an invalid entry {key}={problem['input']!r}: {problem['msg']}. "
            "See docs/models.md for the valid entries."
        ) from error
