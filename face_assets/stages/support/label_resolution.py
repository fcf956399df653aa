"""Resolving each file's label, from a label file, its format or its directory."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import polars as pl
from polars import col

from face_assets.clustering.embedding_dataset import EmbeddingDataset
from face_assets.label_cleaning.directory_levels import (
    find_label_level,
    parse_directory_name,
    parse_label_directory,
)
from face_assets.label_cleaning.equal_names import GROUP_KEY, label_groups
from face_assets.schemas import FILE_LABELS
from face_assets.sources.combined import parse_source_name
from face_assets.sources.containers.formats import find_container_format, parse_container_name
from face_assets.sources.format_labels import has_format_labels, parse_shard_series
from face_assets.sources.label_files import normalize_label
from face_assets.sources.label_matching import match_label_file
from face_assets.storage.forgotten_registry import hash_name
from face_assets.storage.label_registry import read_label_registry, write_label_registry


@dataclass(frozen=True)
class LabelInputs:
    files: pl.DataFrame  # `source`, `shard` and the format's `label`, without skipped files
    source_names: list[str]
    label_path: Path | None
    label_column: str
    label_level: int | Literal["auto"]
    has_top_level_labels: bool  # the project is from a release that knew only level 1
    forgotten_name_hashes: set[str]
    registry_path: Path


@dataclass(frozen=True)
class ResolvedLabels:
    files: pl.DataFrame  # FILE_LABELS, and `source_index`
    names: pl.Series  # every label, sorted
    forgotten_names: list[str]  # of forgotten people, which nobody else may take
    unmatched_rows: pl.DataFrame | None  # UNMATCHED_LABELS, if there is a label file
    notes: list[str]  # where the labels came from

    def join_faces(self, faces: pl.DataFrame) -> pl.DataFrame:
        """Return `faces` with the `claimed_name` of each one's `source`."""
        labels = self.files["source", "claimed_name"]
        return faces.join(labels, "source", "left", maintain_order="left")


def resolve_labels(
    inputs: LabelInputs, faces: pl.DataFrame, centered_embeddings: EmbeddingDataset
) -> ResolvedLabels:
    """Return one label for each file that has a name, and record the decisions in the registry.

    Args:
        faces: `source` and the merge step's `cluster`, in the order of `centered_embeddings`.
    """
    faces = faces["source", "cluster"]
    registry = read_label_registry(inputs.registry_path)
    if inputs.has_top_level_labels:
        registry.levels[inputs.source_names[0]] = 1
    files = inputs.files.with_columns(parse_source_name(inputs.source_names))
    unmatched_rows = None
    if path := inputs.label_path:
        matched = match_label_file(path, inputs.label_column, files["source"], inputs.source_names)
        files = files.drop("label").join(matched.labels, "source")
        files = _name_files(files, col("label"), parent=pl.lit(""))
        unmatched_rows = matched.unmatched_rows
        notes = [f"Labels: column {matched.label_column!r} of {path}"]
    else:
        results = [
            _name_source_files(inputs, name, files.filter(source_name=name), faces, registry.levels)
            for name in inputs.source_names
        ]
        files = pl.concat(rows for rows, _ in results)
        notes = [note for _, note in results]
    files = _add_namespaces(files, inputs.source_names)

    named_faces = faces.join(files["source", *GROUP_KEY], "source", "left", maintain_order="left")
    groups = label_groups(
        files.group_by(GROUP_KEY).agg(col("source_index").min(), col("is_directory").all()),
        named_faces,
        centered_embeddings,
        set(registry.distinct_groups),
        lambda label: hash_name(label) in inputs.forgotten_name_hashes,
    )
    distinct_groups = groups["group_hash"].drop_nulls()
    registry.distinct_groups = sorted({*registry.distinct_groups, *distinct_groups})
    write_label_registry(inputs.registry_path, registry)

    files = files.join(groups[*GROUP_KEY, "claimed_name"], GROUP_KEY).sort("shard", "source")
    names = groups["claimed_name"].unique().sort()
    forgotten_names = [name for name in names if hash_name(name) in inputs.forgotten_name_hashes]
    files = files[*FILE_LABELS.columns, "source_index"]
    return ResolvedLabels(files, names, forgotten_names, unmatched_rows, notes)


def _name_source_files(
    inputs: LabelInputs,
    source_name: str,
    files: pl.DataFrame,
    faces: pl.DataFrame,
    levels: dict[str, int],
) -> tuple[pl.DataFrame, str]:
    """Return the named files of one source and a note. A level that was found enters `levels`."""
    prefix = f"{source_name}/" if len(inputs.source_names) > 1 else ""
    files = files.with_columns(path=col("source").str.strip_prefix(prefix))
    container_name = parse_container_name(col("path"))
    series = parse_shard_series(container_name)
    format_rows = _name_files(files, normalize_label(col("label")), series)
    if has_format_labels(files):
        # A shard's name is no label, but a directory beside the shards may be.
        files = files.filter(container_name.is_null(), col("label").is_null())
        has_faces = files["source"].is_in(faces["source"].implode()).any()
        if find_container_format(source_name) or not has_faces:
            return format_rows, f"Labels of {source_name}: those that its format supplies"

    files = files.filter(col("label").is_null())
    level = levels.get(source_name) if inputs.label_level == "auto" else inputs.label_level
    is_detected = level is None
    if level is None:
        level = find_label_level(faces.join(files["source", "path"], "source"))
    files = files.with_columns(directory=parse_label_directory(level))
    parent = col("directory").str.extract("(?s)^(.*)/").fill_null("")
    rows = _name_files(files, parse_directory_name(col("directory")), parent, is_directory=True)
    if is_detected and rows["name"].n_unique() > 1:  # one name is too little evidence to keep
        levels[source_name] = level
    example = files["directory"].min()
    note = f"Labels of {source_name}: the directories at level {level}"
    note += f", such as {example!r}" if example else ", of which it has none"
    return pl.concat([format_rows, rows]), f"{note}. --set label_level=N changes the level"


def _name_files(
    files: pl.DataFrame, name: pl.Expr, parent: pl.Expr, is_directory: bool = False
) -> pl.DataFrame:
    """Return the files that have a `name`. Under another `parent`, it may be another person's."""
    return files.select(
        "source",
        "shard",
        "source_name",
        name=name,
        parent=parent,
        is_directory=is_directory,
    ).filter(col("name") != "")


def _add_namespaces(files: pl.DataFrame, source_names: list[str]) -> pl.DataFrame:
    """A namespace in the first source omits the source's name, since it is usually the only one."""
    source_index = col("source_name").replace_strict(
        source_names, range(len(source_names)), return_dtype=pl.Int64
    )
    namespace = (
        pl.when(col("parent") == "")
        .then("source_name")
        .when(source_index == 0)
        .then("parent")
        .otherwise(col("source_name") + "/" + col("parent"))
    )
    files = files.with_columns(source_index=source_index, namespace=namespace)
    first_namespaces = files.filter(source_index=0)["namespace"].unique()
    is_taken = (col("source_index") > 0) & col("namespace").is_in(first_namespaces.implode())
    numbered_namespace = pl.format("{}_{}", "namespace", col("source_index") + 1)
    return files.with_columns(
        namespace=pl.when(is_taken).then(numbered_namespace).otherwise("namespace")
    )
