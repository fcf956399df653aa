"""The names of one project's definitions, which must be unique within a code location."""

import re
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import dagster as dg

from face_assets.errors import InputError
from face_assets.execution.stage import Stage

NAME_PATTERN = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
JOB_NAMES = ("clean", "scan", "retrain")


@dataclass(frozen=True)
class Namespace:
    key_prefix: tuple[str, ...] = ()

    @property
    def resource_key(self) -> str:
        return self.qualify_name("project")

    @property
    def partitions_name(self) -> str:
        return self.qualify_name("shards")

    @property
    def job_names(self) -> list[str]:
        return [self.qualify_name(name) for name in JOB_NAMES]

    def qualify_name(self, name: str) -> str:
        """Return the name of a job, op, group, sensor or schedule."""
        return "_".join([*self.key_prefix, name])

    def get_asset_key(self, stage: Stage[Any]) -> dg.AssetKey:
        return dg.AssetKey([*self.key_prefix, *stage.key.split("/")])

    def get_asset_keys(self, stages: Iterable[Stage[Any]]) -> list[dg.AssetKey]:
        return [self.get_asset_key(stage) for stage in stages]

    def select_stages(
        self, stages: Iterable[Stage[Any]], asset_keys: Container[dg.AssetKey]
    ) -> list[Stage[Any]]:
        return [stage for stage in stages if self.get_asset_key(stage) in asset_keys]


def parse_key_prefix(key_prefix: str | Sequence[str] | None) -> Namespace:
    match key_prefix:
        case None:
            return Namespace()
        case str():
            return parse_key_prefix(key_prefix.split("/"))
        case [*parts] if all(map(_is_valid_name, parts)):
            return Namespace(tuple(parts))
    raise InputError(
        f"key_prefix={key_prefix!r}: give a name of ASCII letters, digits and underscores that "
        "does not start with a digit, or a list of such names."
    )


def _is_valid_name(name: object) -> bool:
    return isinstance(name, str) and bool(NAME_PATTERN.fullmatch(name))
