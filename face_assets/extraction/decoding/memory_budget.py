"""A limit on the decoded pixels that all of a user's threads and processes hold at once."""

import math
import os
import tempfile
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

SLOT_PIXELS = 2**24  # a photo of one slot or less takes under 150 MB, and is not counted
SLOT_COUNT = 16  # enough for a photo of `photos.MAX_PIXELS`
POLL_SECONDS = 0.02


@contextmanager
def reserve_pixels(pixel_count: float) -> Iterator[None]:
    """Block until one lock file for each `SLOT_PIXELS` is acquired, and hold them in the block."""
    required_slot_count = min(math.ceil(pixel_count / SLOT_PIXELS), SLOT_COUNT)
    with ExitStack() as held_slots:
        if required_slot_count > 1:
            _acquire_slots(required_slot_count, held_slots)
        yield


def _acquire_slots(slot_count: int, held_slots: ExitStack) -> None:
    """One caller acquires slots at a time, which prevents deadlock and starvation."""
    lock_directory = Path(tempfile.gettempdir(), f"face-assets-decoding-{os.getuid()}")
    remaining_slots = deque(FileLock(lock_directory / str(index)) for index in range(SLOT_COUNT))
    with FileLock(lock_directory / "queue"):
        while len(remaining_slots) > SLOT_COUNT - slot_count:
            with suppress(Timeout):
                slot = remaining_slots[0].acquire(timeout=POLL_SECONDS, poll_interval=POLL_SECONDS)
                held_slots.enter_context(slot)
                remaining_slots.popleft()
            remaining_slots.rotate()
