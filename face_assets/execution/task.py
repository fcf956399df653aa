"""What a stage function knows of its execution: where to write, and how to report progress."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from face_assets.schemas import Table
from face_assets.storage.tables import read_table, write_table
from face_assets.utils.threads import TaskMapper, map_in_threads


@dataclass
class Task:
    """The building of one output."""

    shard: str
    output_directory: Path  # replaces the stored output once the function has returned
    previous_directory: Path | None  # the outdated output, if it has the same config hash
    report_progress: Callable[[float], None]  # raises CancelledError once the run is cancelled
    task_mapper: TaskMapper = map_in_threads
    cpu_task_mapper: TaskMapper | None = None  # None: `task_mapper`
    completed_fraction: float = 0.0
    needs_retry: bool = False

    def map_tasks[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        """Yield `function(item)` in order, from the thread pool or, with `many_machines`, workers.

        Each call has one core. Only a few calls for each core are pending at a time.

        Args:
            function: A module-level function, or a `partial` of one. It may run twice for an item,
                even concurrently, so it writes each file with `write_atomically`. It must not
                create `output_directory`, which is gone if the run has ended.
            items: Picklable and small, as the results are. Pass large arrays as files under
                `output_directory`, which every worker can reach.
        """
        return self.track_progress(self.task_mapper(function, items), 1, fraction=0)

    def map_cpu_tasks[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        """Like `map_tasks`, for a `function` that holds the GIL and needs no GPU.

        Beside a GPU, it runs in the local worker processes.
        """
        task_mapper = self.cpu_task_mapper or self.task_mapper
        return self.track_progress(task_mapper(function, items), 1, fraction=0)

    def write_table(self, table: Table, rows: pl.DataFrame, **parquet_options: Any) -> None:
        write_table(self.output_directory / table.file_name, table, rows, **parquet_options)

    def read_previous_table(self, table: Table) -> pl.DataFrame:
        """Return the previous output's rows, if any, which need not be computed again."""
        if self.previous_directory is None:
            return table.create_empty()
        return read_table(self.previous_directory / table.file_name)

    def advance_progress(self, fraction: float) -> None:
        fraction = min(fraction, 1 - self.completed_fraction)
        self.completed_fraction += fraction
        self.report_progress(fraction)

    def check_cancelled(self) -> None:
        self.report_progress(0)

    def track_progress[Item](
        self, items: Iterable[Item], item_count: int, fraction: float = 1.0
    ) -> Iterator[Item]:
        """Yield `items`, which together make up `fraction` of the task."""
        for item in items:
            yield item
            self.advance_progress(fraction / max(item_count, 1))
