"""The dataset card: a README.md with the YAML header that Hugging Face's tools read.

A card is meant to be published, so each path and URL in it is reduced to its last component.
"""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import polars as pl

from face_assets.models.constants import INSIGHTFACE_BUNDLE_NAMES, OPENCV_BUNDLE_NAME

CARD_FILE = "README.md"
MODEL_TERMS_BY_BUNDLE = {
    **dict.fromkeys(
        INSIGHTFACE_BUNDLE_NAMES, "insightface's weights are for non-commercial research only."
    ),
    OPENCV_BUNDLE_NAME: "YuNet's weights are under the MIT license and SFace's under Apache-2.0. "
    "They were trained on public datasets whose terms may allow research only.",
}
UNKNOWN_MODEL_TERMS = "They came from local files, whose supplier's terms apply."
OPTION_NAMES = ("format", "stage", "originals", "crop_size", "margin", "min_faces", "max_faces")


def build_card(
    metadata: Mapping[str, Any], splits: Sequence[str], faces: pl.LazyFrame, file_suffix: str | None
) -> str:
    """Return the card of an export.

    Args:
        metadata: The content of export.json.
        faces: The `identity` and `source_name` of each exported face.
        file_suffix: Of the files `<split>-<index>`, if `datasets` reads them.
    """
    settings = dict(metadata["settings"] or {})
    settings.pop("watch", None)  # it has no effect on the data, and its schedule is no path
    counts = faces.group_by("source_name", "identity").len("faces").collect(engine="streaming")
    sources = counts.group_by("source_name").agg(pl.len(), pl.col("faces").sum())
    options = {name: metadata[name] for name in OPTION_NAMES}
    model_terms = MODEL_TERMS_BY_BUNDLE.get(settings.get("models", ""), UNKNOWN_MODEL_TERMS)
    sections = [
        _build_header(splits, file_suffix),
        "# Face recognition dataset",
        f"Exported by Face Assets on {metadata['time'][:10]}. Models assigned the identities, "
        "and some of them may be wrong.",
        "## Counts",
        _format_table(
            ("Split", "Identities", "Faces"),
            ((split, *metadata[split].values()) for split in splits),
        ),
        "## Sources",
        _format_table(("Source", "Identities", "Faces"), sources.sort("source_name").rows()),
        "## License terms",
        "- **Photos.** The terms of the sources apply, and this export grants no other rights.\n"
        f"- **Models.** {model_terms} A retrained model is also bound by the photos' terms.\n"
        "- **People.** Faces and embeddings are biometric data. Sharing them may need the consent "
        "of each person.",
        "## Models",
        _format_table(("Model", "SHA-256"), (metadata["models"] or {}).items()),
        "## Export options",
        _format_json(options),
        "## Settings",
        _format_json(_remove_directories(settings)),
    ]
    return "\n\n".join(sections) + "\n"


def _build_header(splits: Sequence[str], file_suffix: str | None) -> str:
    lines = ["license: other", "task_categories: [image-classification]"]
    if file_suffix:
        lines += ["configs:", "- config_name: default", "  data_files:"]
        lines += [f'  - {{split: {split}, path: "{split}-*{file_suffix}"}}' for split in splits]
    return "\n".join(["---", *lines, "---"])


def _remove_directories(value: Any) -> Any:
    """Return the settings with each path or URL reduced to its name, without user or query."""
    if isinstance(value, dict):
        return {key: _remove_directories(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_remove_directories, value))
    if isinstance(value, str) and "://" in value:
        return re.split("[/@]", value.partition("?")[0].rstrip("/"))[-1]
    if isinstance(value, str):
        return value.rstrip("/").rpartition("/")[2]
    return value


def _format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *([*map(_format_cell, row)] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _format_cell(value: object) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    return re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", " ".join(str(value).split()))


def _format_json(value: object) -> str:
    return f"```json\n{json.dumps(value, indent=2)}\n```"
