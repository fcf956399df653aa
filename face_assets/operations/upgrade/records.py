"""The release's stage records, which call the config hash `recipe` and the output hash `digest`."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from face_assets.storage.damage import PARSE_ERRORS
from face_assets.storage.stage_records import (
    RECORD_FILE_NAME,
    StageRecord,
    StageReport,
    read_file_states,
    write_record,
)
from face_assets.utils.hashing import hash_value


def read_released_record(directory: Path) -> dict[str, Any] | None:
    """Return None unless the release wrote the output's record."""
    with suppress(*PARSE_ERRORS):
        record = json.loads((directory / RECORD_FILE_NAME).read_bytes())
        return record if "recipe" in record else None
    return None


def is_output_reusable(directory: Path, version: int, config: object) -> bool:
    """Return whether the output is intact, and the release built it with this `config`."""
    record = read_released_record(directory)
    if not record or record["recipe"] != hash_value([version, config]):
        return False
    file_hashes = [state.sha256 for state in read_file_states(directory).values()]
    return record["digest"] == hash_value([version, *file_hashes])


def write_adopted_record(directory: Path, config_hash: str, report: StageReport) -> None:
    """The output is outdated, so its stage runs again and reuses what it holds."""
    files = read_file_states(directory)
    record = StageRecord(input_hash="", config_hash=config_hash, report=report, files=files)
    write_record(directory, record)
