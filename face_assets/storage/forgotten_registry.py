"""What `forget` excludes from later runs: photos and names by hash, and people by template."""

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from face_assets.errors import ProjectError
from face_assets.storage.atomic import write_atomically
from face_assets.storage.damage import report_damaged_registry
from face_assets.utils.arrays import FloatArray

SHA256_PATTERN = "[0-9a-f]{64}"


class ForgottenRegistry:
    """A directory of hash lists and templates.

    The photos that the user named are in one list. Those that matched a template are in a list
    for their shard, so that concurrent runs on different shards write different files.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._requested_photos_path = directory / "asked.txt"
        self._names_path = directory / "names"
        self._templates_path = directory / "templates.npz"
        self._pending_marker_path = directory / "pending"

    def read_photo_hashes(self, shard: str | None = None) -> list[str]:
        """Return the sorted hashes of the photos that `shard` must exclude, or of all photos."""
        if shard:
            paths = [self._requested_photos_path, self._get_shard_list_path(shard)]
        else:
            paths = list(self.directory.glob("*.txt"))
        return sorted({photo_hash for path in paths for photo_hash in _read_hashes(path)})

    def add_photo_hashes(self, hashes: Iterable[str], shard: str | None = None) -> None:
        """Add photos that the user named or, with `shard`, that matched a template there."""
        path = self._get_shard_list_path(shard) if shard else self._requested_photos_path
        _add_hashes(path, hashes)

    def read_name_hashes(self) -> list[str]:
        """Return the hashes of the forgotten people's names, which no other identity may take."""
        return _read_hashes(self._names_path)

    def add_names(self, names: Iterable[str]) -> None:
        _add_hashes(self._names_path, map(hash_name, names))

    def contains_names(self, names: Iterable[str]) -> list[bool]:
        name_hashes = set(self.read_name_hashes())
        if not name_hashes:
            return [False for _ in names]
        return [hash_name(name) in name_hashes for name in names]

    @property
    def is_erasure_pending(self) -> bool:
        """Whether some file may still contain a forgotten face."""
        return self._pending_marker_path.exists()

    def begin_erasure(self) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)
        self._pending_marker_path.touch()

    def end_erasure(self) -> None:
        self._pending_marker_path.unlink()

    @property
    def has_templates(self) -> bool:
        return self._templates_path.exists()

    def read_templates(self, recogniser_digest: str) -> FloatArray:
        """Return each forgotten person's mean embedding, shape (person_count, embedding_dim).

        Raises:
            ProjectError: Another recogniser computed the templates, so they are not comparable.
        """
        path = self._templates_path
        loss = "new photos of the forgotten people are included"
        with report_damaged_registry(path, loss), np.load(path) as arrays:
            if arrays["recogniser"] != recogniser_digest:
                raise ProjectError(
                    "The templates of forgotten people are for another model bundle: restore the "
                    f"setting `models`, or delete {path} to include their new photos."
                )
            return arrays["vectors"]

    def add_template(self, template: FloatArray, recogniser_digest: str) -> None:
        templates = list(self.read_templates(recogniser_digest)) if self.has_templates else []
        templates.append(template)
        with (
            write_atomically(self._templates_path) as partial_path,
            partial_path.open("wb") as file,
        ):
            np.savez(file, vectors=templates, recogniser=recogniser_digest)

    def _get_shard_list_path(self, shard: str) -> Path:
        return self.directory / f"{shard}.txt"


def hash_name(name: str) -> str:
    return hashlib.sha256(name.encode(errors="surrogateescape")).hexdigest()


def _read_hashes(path: Path) -> list[str]:
    if not path.exists():
        return []
    with report_damaged_registry(path, "its entries are no longer forgotten"):
        hashes = path.read_text("ascii").split()
        if not hashes or not all(re.fullmatch(SHA256_PATTERN, line) for line in hashes):
            raise ValueError("expected one SHA-256 a line")
    return hashes


def _add_hashes(path: Path, new_hashes: Iterable[str]) -> None:
    hashes = sorted({*_read_hashes(path), *new_hashes})
    if hashes:  # an empty file counts as damaged
        with write_atomically(path) as partial_path:
            partial_path.write_text("\n".join(hashes) + "\n")
