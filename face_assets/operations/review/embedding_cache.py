"""Random access to the dataset's centered embeddings, without holding them in memory."""

import os
import tempfile
import threading
import weakref
from dataclasses import replace

import numpy as np

from face_assets.operations.review.face_table import NO_VALUE, FaceTable
from face_assets.schemas import EMBEDDINGS
from face_assets.stages.support.embedding_output import EmbeddingOutput
from face_assets.utils.arrays import FloatArray, IntArray

MAX_CENTERING_FACE_COUNT = 65_536  # in a larger dataset, a sample of the shards gives the center
VALUE_BYTES = 2  # float16


class EmbeddingCache:
    """Copies each shard, on first use, to a file without a name, which ends with the process."""

    def __init__(self, output: EmbeddingOutput, table: FaceTable) -> None:
        self._table = table
        self._output = replace(output, shards=table.values["shard"])
        stride = 1 + len(table) // MAX_CENTERING_FACE_COUNT
        self.impostors = self._output.load_faces(self._output.shards[::stride]).impostors
        self.embedding_dim = len(self.impostors.center)
        self._row_bytes = self.embedding_dim * VALUE_BYTES
        self._file = tempfile.TemporaryFile(dir=output.directory.parent)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self._copied_shards: set[int] = set()
        shard_sizes = np.bincount(table.codes["shard"])  # the manifest is in the order of shards
        ends = shard_sizes.cumsum().tolist()
        self.shard_rows = [slice(*bounds) for bounds in zip([0, *ends[:-1]], ends, strict=True)]

    def read_embeddings(self, indices: IntArray) -> FloatArray:
        """Return shape (len(indices), embedding_dim), with zeros for a face that has none."""
        for shard_code in set(self._table.codes["shard"][indices].tolist()):
            self._copy_shard(shard_code)
        descriptor, size = self._file.fileno(), self._row_bytes
        rows = [os.pread(descriptor, size, index * size) for index in indices.tolist()]
        return self._decode_rows(b"".join(rows))

    def read_shard(self, shard_code: int) -> FloatArray:
        """Return the embeddings of `shard_rows[shard_code]`."""
        self._copy_shard(shard_code)
        rows, size = self.shard_rows[shard_code], self._row_bytes
        byte_count = (rows.stop - rows.start) * size
        return self._decode_rows(os.pread(self._file.fileno(), byte_count, rows.start * size))

    def _decode_rows(self, data: bytes) -> FloatArray:
        return np.frombuffer(data, np.float16).reshape(-1, self.embedding_dim).astype(np.float32)

    def _copy_shard(self, shard_code: int) -> None:
        with self._lock:
            if shard_code in self._copied_shards:
                return
            shard, rows = self._output.shards[shard_code], self.shard_rows[shard_code]
            face_ids = self._output.read_table(EMBEDDINGS, shard, ["face_id"])["face_id"]
            indices = self._table.find_shard_faces(rows, face_ids)
            is_listed = indices != NO_VALUE
            centered = self.impostors.center_embeddings(self._output.read_embeddings(shard))
            block = np.zeros((rows.stop - rows.start, self.embedding_dim), np.float16)
            block[indices[is_listed] - rows.start] = centered[is_listed]
            self._file.seek(rows.start * self._row_bytes)
            self._file.write(block.tobytes())
            self._file.flush()
            self._copied_shards.add(shard_code)
