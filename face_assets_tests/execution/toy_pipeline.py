"""Stages on text files, which need no model: two per shard, and one over all shards."""

import polars as pl

from face_assets.execution.cache import StageCache
from face_assets.execution.output import StageOutput
from face_assets.execution.scheduler import Scheduler
from face_assets.execution.stage import Scope, Stage, define_stage, select_setting
from face_assets.schemas import Table
from face_assets.stages.support.inputs import SHARD_FILES, SOURCE
from face_assets.storage.project_store import ProjectStore
from face_assets.storage.stage_records import StageReport

TEXTS = Table("texts", ("source",), {"source": pl.String, "text": pl.String})


@define_stage(StageOutput, version=1)
def read_texts(task, files, source, precision):
    """Like `precision` for a model, a setting can leave the output as it was."""
    texts = [source.read_file(path).decode().strip() for path in files["path"]]
    task.write_table(TEXTS, files.with_columns(text=pl.Series(texts)))
    return StageReport(counts={"previous_rows": len(task.read_previous_table(TEXTS))})


@define_stage(StageOutput, version=1)
def truncate_texts(task, texts, max_length):
    rows = texts.read_table(TEXTS, task.shard)
    task.write_table(TEXTS, rows.with_columns(pl.col("text").str.head(max_length)))
    return StageReport()


@define_stage(StageOutput, version=1, scope=Scope.PROJECT)
def concatenate_texts(task, texts):
    task.write_table(TEXTS, pl.concat(texts.read_table(TEXTS, shard) for shard in texts.shards))
    return StageReport()


READ = Stage(
    "read", read_texts, files=SHARD_FILES, source=SOURCE, precision=select_setting("precision")
)
TRUNCATED = Stage("truncated", truncate_texts, texts=READ, max_length=select_setting("candidates"))
CONCATENATED = Stage("concatenated", concatenate_texts, texts=TRUNCATED)


class ToyProject:
    """Its files are a.txt, b.txt and c.txt, in a shard each."""

    def __init__(self, root):
        self.root = root
        self.input_directory = root / "texts"
        self.input_directory.mkdir()
        for name in "abc":
            self.write_input(f"{name}.txt", 3 * name)
        self.write_settings()

    def write_input(self, file_name, text):
        (self.input_directory / file_name).write_text(text)

    def write_settings(self, line=""):
        (self.root / "face-assets.toml").write_text(f'photos = "texts"\n{line}')

    def create_scheduler(self):
        """Scan the input files, as each run does first."""
        store = ProjectStore(self.root)
        store.file_index.register_listing(store.source.list_files(), shard_size=1)
        return Scheduler(StageCache(store))

    def run_stages(self, last_stage=CONCATENATED):
        """Return the keys of the outputs that were built, by the key of their stage."""
        scheduler = self.create_scheduler()
        shards = scheduler.store.file_index.shards
        built = {stage.key: scheduler.run_stage(stage, shards) for stage in last_stage.lineage}
        return {key: output_keys for key, output_keys in built.items() if output_keys}

    def open_output(self, stage):
        return StageCache(ProjectStore(self.root)).open_output(stage)
