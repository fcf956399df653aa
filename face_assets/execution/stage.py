"""How a stage is declared: a function, and the inputs that it is called with."""

import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property, partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from more_itertools import collapse

from face_assets.config import Settings
from face_assets.execution.output import StageOutput
from face_assets.schemas import Table
from face_assets.storage.project_store import ProjectStore
from face_assets.storage.stage_records import StageReport

if TYPE_CHECKING:
    from face_assets.execution.cache import StageCache
    from face_assets.execution.scheduler import Scheduler


class Scope(Enum):
    SHARD = auto()  # one output a shard, from that shard alone
    ALL_SHARDS = auto()  # one output from every shard, with a table for each
    PROJECT = auto()  # one output, with no partitions


@dataclass(frozen=True)
class ProjectInput:
    """An argument that comes from the project, not from another stage.

    Both callables take the project and the shard key.
    """

    load_value: Callable[[ProjectStore, str], Any]
    get_fingerprint: Callable[[ProjectStore, str], object] | None = None  # None: it has no effect
    is_config: bool = True  # if it changes, no row of the previous output is reused


def select_setting(name: str, is_config: bool = True) -> ProjectInput:
    """Return the input that passes the setting or section with this dotted name."""
    get_value = partial(_get_setting, name)
    return ProjectInput(get_value, get_value, is_config)


def _get_setting(name: str, store: ProjectStore, _shard: str) -> Any:
    return attrgetter(name)(store.settings)


@dataclass(frozen=True)
class StageFunction[Output: StageOutput]:
    """A function `(task, **inputs) -> StageReport`, and what the scheduler must know of it."""

    build_output: Callable[..., StageReport]
    output_type: type[Output]  # the reader that later stages receive
    version: int  # raise it when the same inputs would give another output
    scope: Scope = Scope.SHARD
    main_table: Table | None = None  # has a row for each file or face
    libraries: tuple[str, ...] = ()  # shown in Dagster
    is_asset: bool = True  # if not, the stages that read it run it
    is_published: bool = False  # it is stored as dataset/, not under stages/
    file_patterns: tuple[str, ...] = ("**/[!.]*",)  # the files that are checked for damage
    config_inputs: tuple[str, ...] = ()  # stage inputs that count as config, as a model does
    is_enabled: Callable[["Stage[Any]", "StageCache"], bool] | None = None
    supports_workers: Callable[[Settings], bool] | None = None
    finish_run: Callable[["Stage[Any]", "Scheduler", Sequence[str]], None] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """The decorated function's name is bound to this object."""
        function = self.build_output
        return pkgutil.resolve_name, (f"{function.__module__}:{function.__name__}",)


def define_stage[Output: StageOutput](
    output_type: type[Output], **options: Any
) -> Callable[[Callable[..., StageReport]], StageFunction[Output]]:
    """Decorate a stage's function. `options` are the fields of `StageFunction`."""
    return lambda build_output: StageFunction(build_output, output_type, **options)


type StageInput = ProjectInput | Stage[Any] | list[Stage[Any]] | None


class Stage[Output: StageOutput]:
    """A node of the pipeline. It is skipped if the first stage among its inputs is.

    The function receives each input under its keyword: a project input's value, a stage's
    `StageOutput` (None if it is skipped), or a list of the outputs of the stages not skipped.
    """

    def __init__(self, key: str, function: StageFunction[Output], /, **inputs: StageInput) -> None:
        self.key = key  # the asset key, such as "round_1/embeddings"
        self.function = function
        self.inputs = inputs

    def __str__(self) -> str:
        return self.key

    @property
    def name(self) -> str:
        """The key without its round."""
        return self.key.rpartition("/")[2]

    @property
    def is_per_shard(self) -> bool:
        return self.function.scope is Scope.SHARD

    @property
    def is_partitioned(self) -> bool:
        return self.function.scope is not Scope.PROJECT

    @cached_property
    def dependencies(self) -> list["Stage[Any]"]:
        values = collapse(self.inputs.values())
        return list(dict.fromkeys(value for value in values if isinstance(value, Stage)))

    @cached_property
    def lineage(self) -> list["Stage[Any]"]:
        """Every upstream stage, then this one, in topological order."""
        upstream = (stage for dependency in self.dependencies for stage in dependency.lineage)
        return [*dict.fromkeys(upstream), self]

    def get_input_stage(self, name: str) -> "Stage[Any]":
        stage = self.inputs[name]
        assert isinstance(stage, Stage)
        return stage
