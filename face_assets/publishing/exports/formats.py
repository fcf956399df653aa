"""The export formats. To add one, write a function and add an entry to `EXPORT_FORMATS`."""

import io
import tarfile
from collections.abc import Callable
from dataclasses import dataclass

import polars as pl
from more_itertools import ichunked

from face_assets.publishing.exports.pairs import write_pairs
from face_assets.publishing.exports.parquet import write_parquet
from face_assets.publishing.exports.selection import TRAIN_SPLIT, ExportJob
from face_assets.sources.recordio import encode_record

FACES_PER_TAR = 10_000


@dataclass(frozen=True)
class ExportFormat:
    write_files: Callable[[ExportJob], pl.LazyFrame]  # returns the faces that it wrote
    default_min_faces: int = 2
    inherits_validation_fraction: bool = True  # from the last export, if none is requested
    is_verification_set: bool = False  # it contains the validation split alone
    supports_any_image: bool = False  # original photos, and the faces of an intermediate stage
    supports_embeddings: bool = False
    file_suffix: str | None = None  # of the files `<split>-<index>`, if `datasets` reads them


def write_directories(job: ExportJob) -> pl.LazyFrame:
    """Write a directory for each identity, within one for each split if there is a split."""
    for split, images in job.iterate_splits():
        prefix = f"{split}/" if job.validation_fraction else ""
        job.directory.write_files(
            (f"{prefix}{image.face['identity']}/{image.file_name}", image.data) for image in images
        )
    return job.faces


def write_recordio(job: ExportJob) -> pl.LazyFrame:
    """Write the flat layout, without a header record, which both arcface_torch loaders read."""
    for split, images in job.iterate_splits():
        with (
            job.directory.create_file(f"{split}.rec") as record_file,
            job.directory.create_file(f"{split}.idx") as index_file,
        ):
            for key, image in enumerate(images):
                index_file.write(b"%d\t%d\n" % (key, record_file.tell()))
                record_file.write(encode_record(key, image.face["class"], image.data))
    class_count = len(job.identities.filter(split=TRAIN_SPLIT))
    job.directory.write_file("property", f"{class_count},{job.crop_size},{job.crop_size}".encode())
    return job.faces


def write_webdataset(job: ExportJob) -> pl.LazyFrame:
    for split, images in job.iterate_splits():
        for tar_index, tar_images in enumerate(ichunked(images, FACES_PER_TAR)):
            with (
                job.directory.create_file(f"{split}-{tar_index:06}.tar") as file,
                tarfile.open(fileobj=file, mode="w", format=tarfile.USTAR_FORMAT) as archive,
            ):
                for face, file_name, data in tar_images:
                    _add_tar_member(archive, file_name, data)
                    _add_tar_member(archive, f"{face['face_id']}.cls", b"%d" % face["class"])
    return job.faces


def _add_tar_member(archive: tarfile.TarFile, name: str, data: bytes) -> None:
    member = tarfile.TarInfo(name)
    member.size = len(data)
    archive.addfile(member, io.BytesIO(data))


EXPORT_FORMATS = {
    "folders": ExportFormat(
        write_directories,
        default_min_faces=1,
        inherits_validation_fraction=False,
        supports_any_image=True,
    ),
    "recordio": ExportFormat(write_recordio),
    "webdataset": ExportFormat(write_webdataset, file_suffix=".tar"),
    "parquet": ExportFormat(write_parquet, supports_embeddings=True, file_suffix=".parquet"),
    "pairs": ExportFormat(write_pairs, is_verification_set=True),
}
