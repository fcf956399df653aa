"""The crops in a dataset directory: one file a face, or one uncompressed zip a shard.

The manifest's `crop` is `faces/<identity>/<file>`, or `faces/<shard>.zip/<identity>/<file>`.
"""

import io
import os
import zipfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray
from polars import col

from face_assets.config import CropLayout
from face_assets.publishing.file_names import FACES_DIRECTORY
from face_assets.storage.atomic import write_atomically
from face_assets.utils.arrays import IntArray

ARCHIVED_CROP_DEPTH = 3  # slashes in the path
LOCAL_HEADER_BYTES = 30  # precede a member's name and data (APPNOTE.TXT, 4.3.7)
CACHED_INDEX_COUNT = 8192  # every shard of a large project, at about 70 bytes a face

type EncodedCrops = Iterable[tuple[str, bytes]]  # each one's value of `crop`, and its content


def build_crop_path(layout: CropLayout, shard: str) -> pl.Expr:
    """Return `crop` from `identity`, `face_id` and `suffix`."""
    parent = f"{FACES_DIRECTORY}/{shard}.zip" if layout == "shards" else FACES_DIRECTORY
    return pl.format(parent + "/{}/{}.{}", "identity", "face_id", "suffix").alias("crop")


def is_archived_crop() -> pl.Expr:
    return col("crop").str.count_matches("/", literal=True) == ARCHIVED_CROP_DEPTH


def parse_crop_file() -> pl.Expr:
    """Return the relative path of the file that holds each `crop`."""
    archive_path = col("crop").str.extract(r"^([^/]*/[^/]*)")
    return pl.when(is_archived_crop()).then(archive_path).otherwise("crop").alias("crop")


def read_published_crop(dataset_directory: Path, crop: str) -> bytes:
    """Return the encoded image of a manifest's `crop`, or raise `OSError`."""
    if crop.count("/") != ARCHIVED_CROP_DEPTH:
        return (dataset_directory / crop).read_bytes()
    archive_path, member_name = _split_archived_path(crop)
    with open(dataset_directory / archive_path, "rb", buffering=0) as file:
        status = os.fstat(file.fileno())
        try:
            names, spans = _read_archive_index(file.name, status.st_ino, status.st_ctime_ns)
        except zipfile.BadZipFile as error:
            raise OSError(f"{file.name} is damaged") from error
        row = names.searchsorted(member_name.encode())
        if row == len(names) or names[row] != member_name.encode():
            raise FileNotFoundError(f"{file.name} lacks {member_name}")
        offset, byte_count = spans[row]
        return os.pread(file.fileno(), byte_count, offset)


def write_shard_crops(
    directory: Path, previous_directory: Path, crop_paths: pl.Series, crops: EncodedCrops
) -> None:
    """Write one shard's crops. A file that `previous_directory` has too is hard-linked.

    A repeated call gives the same files. One that outlives its run creates no `directory`.
    """
    if crop_paths[0].count("/") == ARCHIVED_CROP_DEPTH:
        archive_path, _ = _split_archived_path(crop_paths[0])
        crops = [(archive_path, _build_archive(crops))]
    else:
        for parent in crop_paths.str.replace("/[^/]*$", "").unique():
            with suppress(FileExistsError):
                os.mkdir(f"{directory}/{parent}")
    has_previous = previous_directory.exists()
    for path, content in crops:
        new_path = f"{directory}/{path}"
        if not (has_previous and _try_link_file(f"{previous_directory}/{path}", new_path, content)):
            _write_file(new_path, content)


def erase_archived_crops(dataset_directory: Path, is_erased: Callable[[str], bool]) -> None:
    """Rewrite each archive without the members whose names `is_erased` accepts."""
    for path in filter(Path.is_file, dataset_directory.glob(f"{FACES_DIRECTORY}/*.zip")):
        try:
            with zipfile.ZipFile(path) as archive:
                kept = [member for member in archive.infolist() if not is_erased(member.filename)]
                if len(kept) == len(archive.infolist()):
                    continue
                with write_atomically(path) as new_path, zipfile.ZipFile(new_path, "w") as copy:
                    for member in kept:
                        copy.writestr(zipfile.ZipInfo(member.filename), archive.read(member))
        except zipfile.BadZipFile:  # it may hold the face, and the next run writes it again
            path.unlink()


def _build_archive(crops: EncodedCrops) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for crop, content in crops:
            archive.writestr(zipfile.ZipInfo(_split_archived_path(crop)[1]), content)
    return buffer.getvalue()


def _write_file(path: str, content: bytes) -> None:
    """This takes three system calls, where `open` takes seven."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o666)
    try:
        while content:  # a full disk takes a part, and fails on the next call
            content = content[os.write(descriptor, content) :]
    finally:
        os.close(descriptor)


def _split_archived_path(crop: str) -> tuple[str, str]:
    directory_name, archive_name, member_name = crop.split("/", 2)
    return f"{directory_name}/{archive_name}", member_name


@lru_cache(CACHED_INDEX_COUNT)
def _read_archive_index(
    path: Path, _inode: int, _change_time: int
) -> tuple[NDArray[np.bytes_], IntArray]:
    """Return the sorted names, and their offsets and sizes. A `ZipFile` cannot survive a fork."""
    with zipfile.ZipFile(path) as archive:
        members = sorted((member.filename.encode(), member) for member in archive.infolist())
    spans = [
        (member.header_offset + LOCAL_HEADER_BYTES + len(name), member.file_size)
        for name, member in members
    ]
    return np.array([name for name, _ in members], np.bytes_), np.array(spans)


def _try_link_file(previous_path: str, path: str, content: bytes) -> bool:
    with suppress(OSError), open(previous_path, "rb", buffering=0) as previous_file:
        if previous_file.read() == content:
            os.link(previous_path, path)
            return True
    return False
