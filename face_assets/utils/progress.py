"""Progress bars. They appear only if standard error is a terminal and the logger allows INFO."""

import logging
import threading
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Never

from tqdm import tqdm

logger = logging.getLogger(__name__)

if TYPE_CHECKING:
    _BaseProgressBar = tqdm[Never]
else:
    _BaseProgressBar = tqdm


class ProgressBar(_BaseProgressBar):
    # tqdm's default lock is a named semaphore, which is reported as leaked after `os._exit`.
    _lock = threading.RLock()
    monitor_interval = 0


def create_progress_bar(description: str, total: int | None, unit: str) -> ProgressBar:
    return ProgressBar(
        desc=f"{description:24}",
        total=total,
        unit=unit,
        unit_scale=unit == "B",
        smoothing=0.05,
        mininterval=0.2,
        disable=None if logger.isEnabledFor(logging.INFO) else True,  # None: only on a terminal
    )


def track_progress[Item](
    items: Iterable[Item], description: str, total: int, unit: str
) -> Iterator[Item]:
    with create_progress_bar(description, total, unit) as progress_bar:
        for item in items:
            yield item
            progress_bar.update()
