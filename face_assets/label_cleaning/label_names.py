"""From the names that the input claims to labels, which can name a directory and are distinct."""

import hashlib
import re
from collections.abc import Iterable

# A reserved or control character, a percent sign that reads as an escape, or a dot that would
# hide the directory or that Windows would remove.
UNSAFE_PATTERN = re.compile(r'[/\\:*?"<>|\x00-\x1f\x7f]|%(?=[0-9A-F]{2})|^\.|\.\Z')
INVALID_DIRECTORY_PATTERN = re.compile(r"\.{1,2}|.*\x00.*", re.DOTALL)  # an archive may have one
SUFFIX_HASH_DIGITS = 8


def escape_name(name: str) -> str:
    """Percent-encode what a directory's name cannot hold. Different names stay different."""
    return UNSAFE_PATTERN.sub(lambda match: f"%{ord(match[0]):02X}", name)


def format_labels(names: Iterable[tuple[str, str, bool]]) -> list[str]:
    """Return a distinct label for each name. Of two that would collide, the later gets a suffix.

    Args:
        names: Distinct triples of a name, the qualifier that separates it from an equal name, and
            whether it is a directory's name already, which is then kept as it is.
    """
    labels: dict[str, None] = {}
    folded_labels = set()  # as a file system that ignores case compares them
    for name, qualifier, is_directory in names:
        is_verbatim = is_directory and not INVALID_DIRECTORY_PATTERN.fullmatch(name)
        label = name if is_verbatim else escape_name(name)
        if qualifier:
            label += "@" + escape_name(qualifier.replace("/", "_"))
        while label in labels or (not is_verbatim and label.casefold() in folded_labels):
            digest = hashlib.sha256(f"{label}/{qualifier}".encode()).hexdigest()
            label += f"~{digest[:SUFFIX_HASH_DIGITS]}"
        labels[label] = None
        folded_labels.add(label.casefold())
    return list(labels)
