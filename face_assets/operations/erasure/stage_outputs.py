"""Erasing forgotten photos from the stages' outputs, whichever release wrote them.

An edited output is marked outdated, and the next run reuses the rest of it without the originals.
"""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl
from polars import col

from face_assets import pipeline
from face_assets.errors import DamagedFileError
from face_assets.operations.previews import CONTACT_SHEET_SUFFIX
from face_assets.publishing.file_names import PICTURES_FILE
from face_assets.schemas import (
    CROPS,
    FACES,
    TRAINING_FACES,
    match_face_keys,
)
from face_assets.stages.amc import CLEANER_FILE_NAME
from face_assets.stages.support.crop_files import write_crop_file
from face_assets.stages.support.frozen_layers import VIEWS
from face_assets.stages.support.garbage_collection import AUXILIARY_DIRECTORIES
from face_assets.storage.atomic import remove_path, remove_temporary_files, write_atomically
from face_assets.storage.damage import report_damaged_output
from face_assets.storage.stage_records import (
    RECORD_FILE_NAME,
    read_file_states,
    read_record,
    write_record,
)
from face_assets.storage.tables import read_table

# Release de4d91c stored the pixels of canvases, and contact sheets.
RELEASED_IMAGE_PATTERNS = (f"{pipeline.CANVASES}/*/canvases", f"**/{PICTURES_FILE}")

# Takes an output's directory, the stages' directory, and the hashes of the forgotten photos.
type Eraser = Callable[[Path, Path, list[str]], None]


def erase_from_stages(stages_directory: Path, photo_hashes: list[str]) -> None:
    for pattern in ("*/", "round_*/*/"):
        for directory in [stages_directory, *stages_directory.glob(pattern)]:
            remove_temporary_files(directory)
    # These do not record whose faces they hold.
    sheet_pattern = f"**/*{CONTACT_SHEET_SUFFIX}*"
    patterns = (f"round_*/*/all/{CLEANER_FILE_NAME}", sheet_pattern)
    for pattern in (*AUXILIARY_DIRECTORIES, *patterns, *RELEASED_IMAGE_PATTERNS):
        for path in list(stages_directory.glob(pattern)):
            remove_path(path)

    erasers: dict[str, Eraser] = {  # faces come first: embeddings go by what is left of them
        f"{pipeline.FACES}/shard_*": _erase_faces,
        "round_*/embeddings/shard_*": _erase_embeddings,
        "round_*/retrained_model/all": _erase_model,
    }
    for pattern, erase_output in erasers.items():
        for directory in list(stages_directory.glob(pattern)):
            try:
                with report_damaged_output(directory):
                    erase_output(directory, stages_directory, photo_hashes)
            except DamagedFileError:
                _remove_output(directory)


def _remove_output(directory: Path) -> None:
    """Under its temporary name, a half-removed output is found again after an interruption."""
    remove_path(directory.rename(directory.with_name(f".{directory.name}.old")))


def _erase_faces(directory: Path, _stages_directory: Path, photo_hashes: list[str]) -> None:
    faces = read_table(directory / FACES.file_name)
    remaining_faces = faces.filter(~col("sha256").is_in(photo_hashes))
    if len(remaining_faces) == len(faces):
        return
    crops = read_table(directory / CROPS.file_name)
    crops = crops.join(remaining_faces, "face_id", "semi", maintain_order="left")
    with _edit_output(directory, FACES.file_name, CROPS.file_name) as new_directory:
        remaining_faces.write_parquet(new_directory / FACES.file_name)
        write_crop_file(new_directory / CROPS.file_name, crops)


def _erase_embeddings(directory: Path, stages_directory: Path, _photo_hashes: list[str]) -> None:
    """Only the embeddings of crops that remain are known not to be of a forgotten photo."""
    faces_path = stages_directory / pipeline.FACES.key / directory.name / FACES.file_name
    crops = read_table(faces_path, ["crop_hash"])
    tables = {view.table.file_name: read_table(directory / view.table.file_name) for view in VIEWS}
    if all(table.join(crops, "crop_hash", "anti").is_empty() for table in tables.values()):
        return
    activation_directories = [view.table.name for view in VIEWS]
    with _edit_output(directory, *tables, *activation_directories) as new_directory:
        for file_name, table in tables.items():
            remaining_rows = table.join(crops, "crop_hash", "semi", maintain_order="left")
            remaining_rows.write_parquet(new_directory / file_name, compression="uncompressed")


def _erase_model(directory: Path, _stages_directory: Path, photo_hashes: list[str]) -> None:
    if any(directory.glob("*.onnx")):
        faces = pl.scan_parquet(directory / TRAINING_FACES.file_name, glob=False)
        if faces.filter(match_face_keys("face", photo_hashes)).collect()["learned"].any():
            _remove_output(directory)


@contextmanager
def _edit_output(directory: Path, *replaced_names: str) -> Iterator[Path]:
    """Yield a copy of the output without `replaced_names`, for the caller to write those anew."""
    record = read_record(directory)
    with write_atomically(directory) as new_directory:
        ignored = shutil.ignore_patterns(RECORD_FILE_NAME, *replaced_names)
        shutil.copytree(directory, new_directory, ignore=ignored)
        yield new_directory
        if record:
            # A copied file keeps its recorded state, so that any damage to it is still found.
            record.files = {
                name: state
                if name.split("/")[0] in replaced_names
                else record.files.get(name, state)
                for name, state in read_file_states(new_directory).items()
            }
            record.input_hash = ""
            write_record(new_directory, record)
