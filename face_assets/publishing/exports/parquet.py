"""Parquet files in the layout of the Hugging Face library `datasets`."""

import json
from collections.abc import Sequence

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from more_itertools import chunked, ichunked, peekable

from face_assets.publishing.exports.selection import ExportImage, ExportJob

FACES_PER_FILE = 100_000  # about 500 MB, the size of the shards that `datasets` writes
FACES_PER_ROW_GROUP = 1000
# Neither JPEG nor embeddings compress, and shuffled rows have no useful statistics.
WRITER_OPTIONS = {"compression": "none", "use_dictionary": False, "write_statistics": False}
# Makes `datasets` decode the column. It infers the other features from their types.
FEATURE_METADATA = {
    "huggingface": json.dumps({"info": {"features": {"image": {"_type": "Image"}}}})
}


def write_parquet(job: ExportJob) -> pl.LazyFrame:
    for split, images in job.iterate_splits():
        for file_index, file_images in enumerate(ichunked(images, FACES_PER_FILE)):
            row_groups = peekable(
                _build_row_group(batch, job) for batch in chunked(file_images, FACES_PER_ROW_GROUP)
            )
            with (
                job.directory.create_file(f"{split}-{file_index:06}.parquet") as file,
                pq.ParquetWriter(file, row_groups.peek().schema, **WRITER_OPTIONS) as writer,
            ):
                for row_group in row_groups:
                    writer.write_table(row_group)
    return job.faces


def _build_row_group(images: Sequence[ExportImage], job: ExportJob) -> pa.Table:
    faces = [image.face for image in images]
    columns = {
        "image": [{"bytes": image.data, "path": image.file_name} for image in images],
        "label": [face["class"] for face in faces],
        "identity": [face["identity"] for face in faces],
        "face_id": [face["face_id"] for face in faces],
    }
    if job.read_embedding:
        embeddings = np.stack([job.read_embedding(face) for face in faces])
        columns["embedding"] = pa.FixedSizeListArray.from_arrays(
            embeddings.ravel(), embeddings.shape[1]
        )
    return pa.table(columns, metadata=FEATURE_METADATA)
