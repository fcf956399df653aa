"""The names of a container's members. They are never used as paths on disk."""

from collections import Counter
from posixpath import splitext


class MemberNames:
    """Gives each member of one container a distinct, relative name."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()

    def assign_name(self, stored_name: str) -> str:
        """The second member that is stored as `a.jpg` is named `a~2.jpg`."""
        name = normalize_name(stored_name)
        while self._counts[name]:
            self._counts[name] += 1
            stem, suffix = splitext(name)
            name = f"{stem}~{self._counts[name]}{suffix}"
        self._counts[name] = 1
        return name


def normalize_name(stored_name: str) -> str:
    components = [part for part in stored_name.split("/") if part not in ("", ".", "..")]
    return "/".join(components) or "unnamed"
