"""Several sources as one, and the names that distinguish them."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from itertools import chain, count, permutations
from pathlib import PurePosixPath
from typing import BinaryIO

import polars as pl
from more_itertools import map_reduce
from polars import col

from face_assets.errors import InputError
from face_assets.sources.base import DeclaredPhoto, Source, format_source_name
from face_assets.utils.locations import Location


class CombinedSource(Source):
    """Each file's `source` starts with the name of its own source.

    The first source's locators are unchanged, so that its files keep their shards and face ids
    when another source is added. The others' start with `/<name>/`, as no relative path does.
    """

    def __init__(self, sources: Mapping[str, Source]) -> None:
        self.sources = dict(sources)
        self._first_name, *other_names = sources
        self._prefixes = {name: f"/{name}/".encode() for name in other_names}
        self.is_aligned = all(source.is_aligned for source in sources.values())
        self.is_labeled = all(source.is_labeled for source in sources.values())
        super().__init__(sources[self._first_name].location)

    def list_files(self, previous: pl.DataFrame | None = None) -> pl.DataFrame:
        listings = []
        for name, source in self.sources.items():
            prefix = self._prefixes.get(name, b"")
            listing = source.list_files(
                None if previous is None else self.select_rows(previous, name)
            )
            listings.append(
                listing.with_columns(source=f"{name}/" + col("source"), path=prefix + col("path"))
            )
        return pl.concat(listings).sort("path")

    def select_rows(self, listing: pl.DataFrame, name: str) -> pl.DataFrame:
        """Return the rows of one source, as that source lists them."""
        prefix_length = len(self._prefixes.get(name, b""))
        return select_source_files(listing, name).with_columns(col("path").bin.slice(prefix_length))

    def open_file(self, path: bytes) -> AbstractContextManager[BinaryIO]:
        source, own_path = self._find_source(path)
        return source.open_file(own_path)

    def get_change_time(self, path: bytes) -> float:
        source, own_path = self._find_source(path)
        return source.get_change_time(own_path)

    def get_declared_photo(self, path: bytes) -> DeclaredPhoto | None:
        source, own_path = self._find_source(path)
        return source.get_declared_photo(own_path)

    @contextmanager
    def prefetch_files(self, paths: Sequence[bytes]) -> Iterator[None]:
        pairs = map(self._find_source, paths)
        paths_by_source = map_reduce(pairs, lambda pair: pair[0], lambda pair: pair[1])
        with ExitStack() as stack:
            for source, own_paths in paths_by_source.items():
                stack.enter_context(source.prefetch_files(own_paths))
            yield

    def is_available(self) -> bool:
        return all(source.is_available() for source in self.sources.values())

    def check_available(self) -> None:
        for source in self.sources.values():
            source.check_available()

    def _find_source(self, path: bytes) -> tuple[Source, bytes]:
        """Return the source of a locator, and the locator within it."""
        for name, prefix in self._prefixes.items():
            if path.startswith(prefix):
                return self.sources[name], path.removeprefix(prefix)
        return self.sources[self._first_name], path


def combine_sources(sources: Mapping[str, Source]) -> Source:
    """A single source is returned as it is, so the names of its files have no prefix."""
    return CombinedSource(sources) if len(sources) > 1 else next(iter(sources.values()))


def list_source_prefixes(source_names: Collection[str]) -> list[str]:
    """Return the names that start a file's `source`."""
    return list(source_names) if len(source_names) > 1 else []


def select_source_files(files: pl.DataFrame, name: str) -> pl.DataFrame:
    """Return the rows of one of several sources, without its name in their `source`."""
    rows = files.filter(col("source").str.starts_with(f"{name}/"))
    return rows.with_columns(col("source").str.strip_prefix(f"{name}/"))


def parse_source_name(source_names: Sequence[str]) -> pl.Expr:
    """Return the name of the source that each `source` lies in."""
    if len(source_names) == 1:
        return pl.lit(source_names[0]).alias("source_name")
    return col("source").str.extract("^([^/]*)").alias("source_name")


def name_locations(locations: Sequence[Location]) -> dict[str, Location]:
    """Name each location by its last component, extended by its parents until it is unique.

    A name depends only on the earlier locations, so appending one renames none.
    """
    named_locations: dict[str, Location] = {}
    for location in locations:
        path = PurePosixPath(format_source_name(os.fsencode(os.path.normpath(location))))
        parts = [part for part in path.parts if part != "/"] or ["root"]
        suffixes = ("_".join(parts[-length:]) for length in range(1, len(parts) + 1))
        candidates = chain(suffixes, map(f"{parts[-1]}_".__add__, map(str, count(2))))
        named_locations[next(name for name in candidates if name not in named_locations)] = location
    return named_locations


def check_disjoint_locations(locations: Sequence[Location]) -> None:
    """Raise if a location is repeated or lies in another, which would list its files twice."""
    for inner, outer in permutations(locations, 2):
        if contains_location(outer, inner):
            raise InputError(f"The source {inner} is part of the source {outer}: give only one.")


def contains_location(outer: Location, inner: Location) -> bool:
    """Return whether `inner` is `outer` or lies in it, once links are resolved."""
    outer_path, inner_path = (
        PurePosixPath(location if isinstance(location, str) else location.resolve())
        for location in (outer, inner)
    )
    return inner_path.is_relative_to(outer_path)
