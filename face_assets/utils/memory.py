"""The memory that a run may use."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Literal

# A container's limit, under cgroup v2 and v1.
CGROUP_LIMIT_PATHS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
DEFAULT_MEMORY_FRACTION = 0.5  # the rest is for the page cache and for other programs


def resolve_memory_limit(setting: int | Literal["auto"]) -> int:
    """Return the setting `memory_limit` in bytes."""
    if setting != "auto":
        return setting
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path in CGROUP_LIMIT_PATHS:
        with suppress(OSError, ValueError):  # no container, or the value "max"
            limits.append(int(Path(path).read_text()))
    return int(DEFAULT_MEMORY_FRACTION * min(limits))
