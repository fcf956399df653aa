"""SHA-256 digests of files and of JSON-serializable values."""

import hashlib
import json
from pathlib import Path

from pydantic_core import to_jsonable_python


def hash_value(value: object) -> str:
    """Return a digest that does not depend on the order of dictionary keys."""
    text = json.dumps(value, sort_keys=True, default=to_jsonable_python)
    return hashlib.sha256(text.encode()).hexdigest()


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
