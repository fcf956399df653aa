"""The resource through which assets, checks and ops reach a project."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Protocol, Self

import dagster as dg
from pydantic import Field, PrivateAttr

from face_assets.errors import FaceAssetsError
from face_assets.execution.scheduler import Scheduler, open_scheduler
from face_assets.operations.ingestion import prepare_locked_project
from face_assets.orchestration.databases import keep_databases_open
from face_assets.orchestration.error_translation import translate_errors
from face_assets.orchestration.instance import register_shards
from face_assets.orchestration.namespace import Namespace
from face_assets.orchestration.runs import (
    delete_killed_runs,
    is_project_run,
    list_selected_shards,
    list_selected_stages,
)
from face_assets.storage.layout import check_project_path
from face_assets.storage.locks import lock_project, mark_run_alive
from face_assets.storage.project_store import ProjectStore
from face_assets.utils.environment import disable_telemetry

type StepContext = dg.AssetExecutionContext | dg.AssetCheckExecutionContext | dg.OpExecutionContext


class SchedulerProvider(Protocol):
    @contextmanager
    def acquire_scheduler(self) -> Iterator[Scheduler]:
        """Yield the project's scheduler. The project is locked within the block."""
        raise NotImplementedError


class ProjectResource(dg.ConfigurableResource[SchedulerProvider]):
    """A Face Assets project.

    A run of the project's steps alone locks it throughout. A run with other steps locks it for one
    step at a time, so that those can call the Python API on the same project.
    """

    directory: str = Field(description="The project's directory, which has face-assets.toml")
    key_prefix: list[str] = Field([], description="The prefix of the project's asset keys")

    _run: dg.DagsterRun = PrivateAttr()
    _instance: dg.DagsterInstance = PrivateAttr()
    _run_scheduler: Scheduler | None = PrivateAttr(None)

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Self]:
        assert context.run and context.instance
        self._run = context.run
        self._instance = context.instance
        disable_telemetry()
        with ExitStack() as stack:
            with report_as_failure():
                store = ProjectStore(Path(self.directory))
                check_project_path(store.layout.root)
                store.create_directories()
                if is_project_run(self._run, store, self._get_namespace()):
                    stack.enter_context(mark_run_alive(store.layout.root, self._run.run_id))
                    self._run_scheduler = stack.enter_context(self._lock_and_open_scheduler())
            yield self

    @contextmanager
    def acquire_scheduler(self) -> Iterator[Scheduler]:
        if self._run_scheduler:
            yield self._run_scheduler
        else:
            with self._lock_and_open_scheduler() as scheduler:
                yield scheduler

    @contextmanager
    def _lock_and_open_scheduler(self) -> Iterator[Scheduler]:
        root = Path(self.directory)
        namespace = self._get_namespace()
        store = ProjectStore(root)
        delete_killed_runs(self._instance, store, namespace, is_using_own_instance(store))
        locked_shards = self._list_written_shards(store)
        with (
            lock_project(root, locked_shards),
            keep_databases_open(store.layout.dagster_home, self._run.run_id),
        ):
            store = ProjectStore(root)  # the previous holder of the lock may have changed it
            if locked_shards is None:
                prepare_locked_project(store)
                register_shards(self._instance, store, namespace)
            stages = list_selected_stages(self._run, store, namespace)
            with open_scheduler(store, stages) as scheduler:
                yield scheduler

    def _list_written_shards(self, store: ProjectStore) -> list[str] | None:
        """Return the run's shards if it writes nothing else, and so can run beside other runs."""
        stages = list_selected_stages(self._run, store, self._get_namespace())
        # With many machines, the workers serve one run at a time.
        if all(stage.is_per_shard for stage in stages) and not store.settings.many_machines:
            return list_selected_shards(self._run, store)
        return None

    def _get_namespace(self) -> Namespace:
        return Namespace(tuple(self.key_prefix))


@contextmanager
def acquire_step_scheduler(context: StepContext, namespace: Namespace) -> Iterator[Scheduler]:
    """Yield the scheduler of a step that requires `namespace.resource_key`."""
    provider: SchedulerProvider = getattr(context.resources, namespace.resource_key)
    with report_as_failure(), provider.acquire_scheduler() as scheduler:
        yield scheduler


@contextmanager
def report_as_failure() -> Iterator[None]:
    """Have Dagster show an error that the user can fix as the step's result, and not retry."""
    try:
        with translate_errors():
            yield
    except FaceAssetsError as error:
        raise dg.Failure(str(error), allow_retries=False) from error


def is_using_own_instance(store: ProjectStore) -> bool:
    """Return whether this Dagster process was started on the project's own instance."""
    home = os.getenv("DAGSTER_HOME")
    return bool(home and store.layout.contains_path(Path(home)))
