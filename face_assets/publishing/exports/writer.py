"""Writing an export: selection, split, the format's files, metadata and the registry entry."""

import json
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
from polars import col

from face_assets.errors import InputError
from face_assets.publishing.exports.card import CARD_FILE, build_card
from face_assets.publishing.exports.destinations import (
    ExportDirectory,
    check_destination,
    open_destination,
)
from face_assets.publishing.exports.formats import EXPORT_FORMATS
from face_assets.publishing.exports.options import ExportOptions
from face_assets.publishing.exports.registry import read_current_split, record_export
from face_assets.publishing.exports.selection import (
    EmbeddingReader,
    ExportJob,
    ImageReader,
    assign_class_indices,
    count_faces,
    select_faces,
)
from face_assets.publishing.exports.splits import split_identities
from face_assets.publishing.run_record import RunRecord
from face_assets.schemas import EXPORT_CLASSES, EXPORT_FACES, build_face_key
from face_assets.utils.locations import Location

METADATA_FILE = "export.json"
MEMORY_BYTES_PER_FACE = 4000  # a row takes up to 1,000 while it is sorted: a quarter of the limit


@dataclass(frozen=True)
class SplitCounts:
    """The fields have the names of arcface_torch's configuration keys."""

    num_classes: int
    num_image: int


@dataclass(frozen=True)
class ExportResult:
    destination: Location
    splits: dict[str, SplitCounts]  # "train", "validation" or both
    min_faces: int
    small_identity_count: int  # omitted for having fewer than `min_faces`
    withheld_identity_count: int  # omitted because a previous export held them out


def write_export(
    faces: pl.LazyFrame,
    read_images: ImageReader,
    identity_faces: pl.LazyFrame,
    options: ExportOptions,
    registry_directory: Path,
    destination: Location,
    run_record: RunRecord | None,
    read_embedding: EmbeddingReader | None,
    memory_limit: int,
) -> ExportResult:
    """Write `faces` to `destination`, and record the export in the registry.

    Args:
        faces: Has `face_id`, `identity`, `source`, `source_name`, `sha256`, and what the
            readers need.
        identity_faces: The result of `splits.map_face_keys_to_identities`.
        run_record: The dataset's, or None if the project has no dataset.
    """
    check_destination(destination)
    export_format = EXPORT_FORMATS[options.format]
    min_faces = options.min_faces or export_format.default_min_faces
    all_identities = count_faces(faces, options.max_faces)
    identities = all_identities.filter(col("total_count") >= min_faces)
    small_count = len(all_identities) - len(identities)
    if identities.is_empty():
        raise InputError(f"Nothing to export: no identity has {min_faces} faces or more.")

    previous_exports = read_current_split(registry_directory)
    if options.new_split or options.is_intermediate_stage:
        previous_exports = previous_exports.clear()
    split = split_identities(
        identities, identity_faces, previous_exports, export_format, options.validation
    )
    fraction = split.validation_fraction
    identities = assign_class_indices(split.identities)
    faces = select_faces(faces, identities)

    with open_destination(destination, registry_directory, faces) as directory:
        job = ExportJob(
            directory,
            faces,
            identities,
            read_images,
            fraction,
            options.crop_size,
            read_embedding,
            batch_length=memory_limit // MEMORY_BYTES_PER_FACE,
        )
        written_faces = export_format.write_files(job)
        split_counts = _write_tables(directory, written_faces)
        result = ExportResult(
            destination, split_counts, min_faces, small_count, split.withheld_identity_count
        )
        _write_metadata(directory, written_faces, options, fraction, result, run_record)
        if isinstance(destination, Path):  # the rename would delete what was saved there meanwhile
            check_destination(destination)
        registered_split = pl.when(not options.is_intermediate_stage).then("split")
        registry_rows = written_faces.select(key=build_face_key(), split=registered_split)
        record_export(registry_directory, registry_rows, destination, fraction, options.new_split)
    return result


def _write_tables(directory: ExportDirectory, faces: pl.LazyFrame) -> dict[str, SplitCounts]:
    counts = faces.group_by("split", "class", "identity").len("faces")
    classes = counts.sort(EXPORT_CLASSES.key).collect(engine="streaming")
    for table, rows in ((EXPORT_CLASSES, classes.lazy()), (EXPORT_FACES, faces)):
        with directory.create_file(table.file_name) as file:
            rows.select(list(table.columns)).cast(table.schema).sink_parquet(file)
    return {
        split: SplitCounts(num_classes=len(rows), num_image=int(rows["faces"].sum()))
        for (split,), rows in classes.group_by("split", maintain_order=True)
    }


def _write_metadata(
    directory: ExportDirectory,
    faces: pl.LazyFrame,
    options: ExportOptions,
    validation_fraction: float,
    result: ExportResult,
    run_record: RunRecord | None,
) -> None:
    provenance = run_record.model_dump() if run_record else {}
    metadata = {
        "time": datetime.now(UTC).isoformat(),
        "format": options.format,
        "stage": options.stage,
        "originals": options.originals,
        "crop_size": None if options.originals else options.crop_size,
        "margin": options.margin,
        "embeddings": options.embeddings,
        "validation": validation_fraction,
        "min_faces": result.min_faces,
        "max_faces": options.max_faces,
        "identities_left_out": result.small_identity_count,
    }
    # If there is a validation split, its counts replace the fraction under "validation".
    metadata |= {split: asdict(counts) for split, counts in result.splits.items()}
    metadata |= {key: provenance.get(key) for key in ("settings", "models", "rounds")}
    file_suffix = EXPORT_FORMATS[options.format].file_suffix
    card = build_card(metadata, list(result.splits), faces, file_suffix)
    directory.write_file(CARD_FILE, card.encode())
    # It is written last, so at a URL it marks the export as complete.
    directory.write_file(METADATA_FILE, json.dumps(metadata, indent=2).encode())
