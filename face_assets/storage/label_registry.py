"""The decisions about labels that later runs keep, so that identities keep their names."""

from pathlib import Path

from pydantic import BaseModel

from face_assets.storage.atomic import write_atomically
from face_assets.storage.damage import report_damaged_registry


class LabelRegistry(BaseModel):
    levels: dict[str, int] = {}  # the directory level of the names, by source name
    distinct_groups: list[str] = []  # hashes of the groups whose name is another person's too


def read_label_registry(path: Path) -> LabelRegistry:
    if not path.exists():
        return LabelRegistry()
    with report_damaged_registry(path, "the labels are resolved again"):
        return LabelRegistry.model_validate_json(path.read_bytes())


def write_label_registry(path: Path, registry: LabelRegistry) -> None:
    with write_atomically(path) as partial_path:
        partial_path.write_text(registry.model_dump_json(), "utf-8")
