"""The content-hash cache: which outputs are up to date, and how a new one is stored.

An output's input hash covers its function's version and every argument: a project input by its
fingerprint, and a stage by the content of its output.
"""

import time
from collections.abc import Callable, Sequence
from typing import Any

from face_assets.errors import OutdatedOutputError
from face_assets.execution.output import ALL_SHARDS, StageOutput
from face_assets.execution.stage import ProjectInput, Stage, StageInput
from face_assets.execution.task import Task
from face_assets.storage.atomic import PRIVATE_MODE, write_atomically
from face_assets.storage.project_store import ProjectStore
from face_assets.storage.stage_records import (
    RECORD_FILE_NAME,
    StageRecord,
    read_file_states,
    read_record,
    write_record,
)
from face_assets.utils.hashing import hash_value
from face_assets.utils.threads import TaskMapper, map_in_threads

UMASK_MODE = 0o777  # for outputs under stages/, which is private itself


class StageCache:
    """One run's view of a project's stage outputs. The caller holds the project's lock."""

    def __init__(self, store: ProjectStore) -> None:
        self.store = store
        self._current_records: dict[tuple[str, str], StageRecord] = {}
        self._open_outputs: dict[str, Any] = {}

    def open_output[Output: StageOutput](self, stage: Stage[Output]) -> Output:
        """Return the stage's reader, which stages share so that they load large data once."""
        output: Output | None = self._open_outputs.get(stage.key)  # another thread may remove it
        if output is None:
            layout = self.store.layout
            directory = layout.stages_directory / stage.key
            if stage.function.is_published:
                directory = layout.dataset_directory
            elif not stage.is_per_shard:
                directory /= ALL_SHARDS
            output = self._open_outputs[stage.key] = stage.function.output_type(
                directory, self.store.file_index.shards, stage.is_per_shard
            )
        return output

    def is_enabled(self, stage: Stage[Any]) -> bool:
        """Return False for a stage that is skipped, as those of a round after the last are."""
        if stage.dependencies and not self.is_enabled(stage.dependencies[0]):
            return False
        return stage.function.is_enabled is None or stage.function.is_enabled(stage, self)

    def list_outdated_shards(self, stage: Stage[Any], shards: Sequence[str]) -> list[str]:
        """Return the keys of the outputs to build. The stage's inputs must be up to date."""
        if not self.is_enabled(stage):
            return []
        keys = shards if stage.is_per_shard else [ALL_SHARDS]
        return [shard for shard in keys if not self._find_up_to_date_record(stage, shard)]

    def get_current_record(self, stage: Stage[Any], shard: str = ALL_SHARDS) -> StageRecord:
        shard = shard if stage.is_per_shard else ALL_SHARDS
        if record := self._find_up_to_date_record(stage, shard):
            return record
        output_name = f"{stage} of {shard}" if stage.is_per_shard else stage
        raise OutdatedOutputError(f"{output_name} is missing or outdated: materialize it first.")

    def find_record_with_same_config(self, stage: Stage[Any], shard: str) -> StageRecord | None:
        """Return the stored record if its output is intact and has the present config."""
        directory = self.open_output(stage).get_directory(shard)
        record = read_record(directory)
        if not record or record.config_hash != self.compute_config_hash(stage, shard):
            return None
        return record if record.matches_directory(directory, always_hash=True) else None

    def update_shard(
        self, stages: Sequence[Stage[Any]], shard: str, report_progress: Callable[[float], None]
    ) -> None:
        """Build the shard's outdated outputs of these per-shard stages, in order."""
        for stage in stages:
            if self.list_outdated_shards(stage, [shard]):
                self.build_output(stage, shard, report_progress)

    def build_output(
        self,
        stage: Stage[Any],
        shard: str,
        report_progress: Callable[[float], None],
        task_mapper: TaskMapper = map_in_threads,
        cpu_task_mapper: TaskMapper | None = None,
    ) -> None:
        """Call the stage's function, and store what it wrote in one atomic step."""
        start_time = time.perf_counter()
        function = stage.function
        input_hash = self._compute_input_hash(stage, shard)
        directory = self.open_output(stage).get_directory(shard)
        with write_atomically(directory) as new_directory:
            new_directory.mkdir(PRIVATE_MODE if function.is_published else UMASK_MODE)
            previous_directory = (
                directory if self.find_record_with_same_config(stage, shard) else None
            )
            task = Task(
                shard,
                new_directory,
                previous_directory,
                report_progress,
                task_mapper,
                cpu_task_mapper,
            )
            arguments = {
                name: self._resolve_input(value, shard) for name, value in stage.inputs.items()
            }
            report = function.build_output(task, **arguments)
            report.seconds = round(time.perf_counter() - start_time, 2)
            record = StageRecord(
                input_hash=input_hash,
                config_hash=self.compute_config_hash(stage, shard),
                needs_retry=task.needs_retry,
                report=report,
                files=read_file_states(new_directory, function.file_patterns),
            )
            write_record(new_directory, record)
        self._open_outputs.pop(stage.key, None)
        task.advance_progress(1)

    def compute_config_hash(self, stage: Stage[Any], shard: str = ALL_SHARDS) -> str:
        fingerprints = self._get_fingerprints(stage, shard, is_config=True)
        for name in stage.function.config_inputs:
            if isinstance(dependency := stage.inputs[name], Stage):
                record = read_record(self.open_output(dependency).get_directory(shard))
                fingerprints[name] = record and record.output_hash
        return hash_value([stage.function.version, fingerprints])

    def discard_damaged_outputs(self, stages: Sequence[Stage[Any]]) -> bool:
        """Hash every file, to find damage that kept its size and mtime. Return whether any was."""
        is_any_damaged = False
        for stage in stages:
            output = self.open_output(stage)
            for shard in output.shards if stage.is_per_shard else [ALL_SHARDS]:
                directory = output.get_directory(shard)
                record = read_record(directory)
                if record and not record.matches_directory(directory, always_hash=True):
                    (directory / RECORD_FILE_NAME).unlink()
                    is_any_damaged = True
        self.clear_memoized_outputs()
        return is_any_damaged

    def clear_memoized_outputs(self) -> None:
        """Check every output again, after the project's files or inputs have changed."""
        self._current_records.clear()
        self._open_outputs.clear()

    def _find_up_to_date_record(self, stage: Stage[Any], shard: str) -> StageRecord | None:
        if record := self._current_records.get((stage.key, shard)):
            return record
        input_hash = self._compute_input_hash(stage, shard)
        directory = self.open_output(stage).get_directory(shard)
        record = read_record(directory)
        if not record or record.input_hash != input_hash or not record.matches_directory(directory):
            return None
        if record.needs_retry:
            build_time = (directory / RECORD_FILE_NAME).stat().st_mtime_ns
            if build_time < self.store.file_index.path.stat().st_mtime_ns:
                return None
        self._current_records[stage.key, shard] = record
        return record

    def _compute_input_hash(self, stage: Stage[Any], shard: str) -> str:
        shards = self.store.file_index.shards if shard == ALL_SHARDS else [shard]
        upstream_hashes = [
            (dependency.function.version, self.get_current_record(dependency, key).output_hash)
            for dependency in filter(self.is_enabled, stage.dependencies)
            for key in (shards if dependency.is_per_shard else [ALL_SHARDS])
        ]
        data_fingerprints = self._get_fingerprints(stage, shard, is_config=False)
        config_hash = self.compute_config_hash(stage, shard)
        return hash_value([config_hash, data_fingerprints, upstream_hashes])

    def _get_fingerprints(
        self, stage: Stage[Any], shard: str, is_config: bool
    ) -> dict[str, object]:
        return {
            name: value.get_fingerprint(self.store, shard)
            for name, value in stage.inputs.items()
            if isinstance(value, ProjectInput)
            and value.get_fingerprint
            and value.is_config == is_config
        }

    def _resolve_input(self, value: StageInput, shard: str) -> Any:
        match value:
            case ProjectInput():
                return value.load_value(self.store, shard)
            case Stage() if self.is_enabled(value):
                return self.open_output(value)
            case list():
                return [self.open_output(stage) for stage in value if self.is_enabled(stage)]
        return None
