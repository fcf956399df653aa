"""Read access to what a stage has stored."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl

from face_assets.errors import OutdatedOutputError
from face_assets.schemas import Table
from face_assets.storage.stage_records import StageReport, read_record
from face_assets.storage.tables import read_table

ALL_SHARDS = "all"  # the shard key of the one output of a stage that reads every shard


@dataclass(eq=False)
class StageOutput:
    """A stage's files, up to date or not. Each stage's module adds its own readers."""

    directory: Path  # for a per-shard stage, the parent of the shards' directories
    shards: list[str]  # all of the project's
    is_per_shard: bool

    def get_directory(self, shard: str = ALL_SHARDS) -> Path:
        return self.directory / shard if self.is_per_shard else self.directory

    def get_table_path(self, table: Table, shard: str = ALL_SHARDS) -> Path:
        return self.get_directory(shard) / table.file_name

    def read_table(
        self, table: Table, shard: str = ALL_SHARDS, columns: list[str] | None = None
    ) -> pl.DataFrame:
        return read_table(self.get_table_path(table, shard), columns)

    def read_report(self, shard: str = ALL_SHARDS) -> StageReport:
        directory = self.get_directory(shard)
        if not (record := read_record(directory)):
            raise OutdatedOutputError(
                f"{directory} is missing or damaged: run `face-assets clean`."
            )
        return record.report
