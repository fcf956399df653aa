"""The labels as a stage input, and the tables that the AMC stage stores for publishing."""

import shutil
from contextlib import suppress
from pathlib import Path

import polars as pl
from polars import col

from face_assets.config import LABEL_MODES
from face_assets.errors import FaceAssetsError
from face_assets.execution.output import StageOutput
from face_assets.execution.task import Task
from face_assets.schemas import EXCLUSIONS, FILE_LABELS, UNMATCHED_LABELS, parse_label
from face_assets.sources.system_files import SKIPPED_PROBLEM
from face_assets.sources.validation import require_file
from face_assets.stages.support.label_resolution import LabelInputs, ResolvedLabels
from face_assets.storage.damage import report_damaged_output
from face_assets.storage.project_store import ProjectStore
from face_assets.utils.hashing import hash_file, hash_value

NOTES_FILE_NAME = "label_notes.txt"


def read_label_inputs(store: ProjectStore, _shard: str = "") -> LabelInputs | None:
    settings = store.settings
    if settings.labels == "none":
        return None
    return LabelInputs(
        files=_select_files(store),
        source_names=store.indexed_source_names,
        label_path=_locate_label_file(store),
        label_column=settings.label_column,
        label_level=settings.label_level,
        has_top_level_labels=_has_top_level_labels(store),
        forgotten_name_hashes=set(store.forgotten.read_name_hashes()),
        registry_path=store.layout.label_registry_path,
    )


def _select_files(store: ProjectStore) -> pl.DataFrame:
    files = store.file_index.files.filter(col("problem").ne_missing(SKIPPED_PROBLEM))
    shards = store.file_index.shards
    shard_key = col("shard").replace_strict(range(len(shards)), shards, return_dtype=pl.String)
    return files.select("source", shard_key, "label").unique(
        "source", keep="first", maintain_order=True
    )


def _locate_label_file(store: ProjectStore) -> Path | None:
    labels = store.settings.labels
    return None if labels in LABEL_MODES else store.layout.root / Path(labels).expanduser()


def _has_top_level_labels(store: ProjectStore) -> bool:
    """Return whether the dataset is from a release that always took the labels from level 1."""
    if not store.layout.label_registry_path.exists():
        with suppress(FaceAssetsError):  # there is no dataset
            faces = store.read_manifest(["source", "claimed_name"], col("identity").is_not_null())
            faces = faces.drop_nulls()
            return len(faces) > 0 and faces.select(parse_label()).to_series().equals(
                faces["claimed_name"]
            )
    return False


def fingerprint_labels(store: ProjectStore, _shard: str) -> object:
    settings = store.settings
    if settings.labels == "none":
        return None
    if label_path := _locate_label_file(store):
        require_file(label_path, "a label file")
    format_labels = store.file_index.files.drop_nulls("label")["source", "label"]
    return (  # the upstream outputs cover the files' names
        hash_value(format_labels.write_json()),
        store.indexed_source_names,
        label_path and (str(label_path), hash_file(label_path)),
        settings.label_column,
        settings.label_level,
        store.forgotten.read_name_hashes(),
    )


def write_file_labels(task: Task, labels: ResolvedLabels) -> None:
    task.write_table(FILE_LABELS, labels.files)
    if labels.unmatched_rows is not None:
        task.write_table(UNMATCHED_LABELS, labels.unmatched_rows)
    notes = "".join(f"{note}\n" for note in labels.notes)
    (task.output_directory / NOTES_FILE_NAME).write_text(notes, "utf-8", "backslashreplace")


def read_file_labels(cleaned: StageOutput, shard: str) -> pl.DataFrame:
    """Return the `claimed_name` of each `source` of a shard that has one."""
    path = cleaned.get_table_path(FILE_LABELS)
    if not path.exists():  # the project has no labels
        return FILE_LABELS.create_empty().drop("shard")
    with report_damaged_output(path):
        return pl.scan_parquet(path, glob=False).filter(shard=shard).drop("shard").collect()


def publish_input_tables(cleaned: StageOutput, directory: Path, manifest: pl.LazyFrame) -> str:
    """Copy the unmatched rows and the exclusions into the dataset, and return the user's notes."""
    notes_path = cleaned.directory / NOTES_FILE_NAME
    notes = notes_path.read_text("utf-8").splitlines() if notes_path.exists() else []
    for table in (UNMATCHED_LABELS, EXCLUSIONS):
        if (path := cleaned.get_table_path(table)).exists():
            shutil.copyfile(path, directory / table.file_name)
    if (directory / UNMATCHED_LABELS.file_name).exists():
        photos = manifest.filter(col("photo_width").is_not_null(), col("claimed_name").is_null())
        sources = photos.select(col("source").unique().sort()).collect()["source"]
        paths = cleaned.read_table(UNMATCHED_LABELS)["path"]
        notes += _describe_values("Label rows without a file", paths, UNMATCHED_LABELS.file_name)
        notes += _describe_values(
            "Photos without a label row", sources, "the manifest, where claimed_name is null"
        )
    if (directory / EXCLUSIONS.file_name).exists():
        identity_count = cleaned.read_table(EXCLUSIONS)["cluster"].n_unique()
        notes.append(f"Identities excluded: {identity_count:,}. See {EXCLUSIONS.file_name}")
    return "\n".join(notes)


def _describe_values(title: str, values: pl.Series, location: str) -> list[str]:
    return (
        [f"{title}: {len(values):,}, such as {values[0]!r}. See {location}"] if len(values) else []
    )
