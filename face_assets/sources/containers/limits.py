"""The limits on what an archive or a Parquet file may expand to. docs/sources.md states them."""

from face_assets.sources.containers.base import DamagedContainerError
from face_assets.sources.problems import LIMIT_PROBLEM_PREFIX

MAX_MEMBER_BYTES = 2**28  # a member is decompressed in memory
MAX_EXPANSION_RATIO = 100  # JPEG and PNG shrink by less than 1.1, and BMP by about 2
MIN_EXPANSION_LIMIT_BYTES = 2**28  # a small archive may expand to this much, at any ratio


class ExpansionLimit:
    """Counts the bytes that a container's members declare, before any is decompressed."""

    def __init__(self, container_bytes: int) -> None:
        self._max_bytes = max(MAX_EXPANSION_RATIO * container_bytes, MIN_EXPANSION_LIMIT_BYTES)
        self._member_bytes = 0

    def check_byte_count(self, byte_count: int) -> None:
        if byte_count > self._max_bytes:
            raise DamagedContainerError(
                f"{LIMIT_PROBLEM_PREFIX}it expands to over {self._max_bytes:,} bytes, "
                "so the rest of it was not read"
            )

    def add_member(self, size: int) -> str | None:
        """Return the problem of a member that is too large to be read. That one is not counted."""
        if size > MAX_MEMBER_BYTES:
            return f"{LIMIT_PROBLEM_PREFIX}{size:,} bytes is over {MAX_MEMBER_BYTES:,}"
        self._member_bytes += size
        self.check_byte_count(self._member_bytes)
        return None
