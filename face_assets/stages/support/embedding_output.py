"""Reading a round's stored embeddings in the form that clustering needs."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
from polars import col

from face_assets.clustering.embedding_dataset import BLOCK_ROW_COUNT, EmbeddingDataset
from face_assets.clustering.impostor_priors import estimate_prior_from_probe
from face_assets.clustering.impostors import ImpostorStatistics, estimate_impostor_statistics
from face_assets.execution.output import StageOutput
from face_assets.schemas import EMBEDDINGS, MIRRORED_EMBEDDINGS
from face_assets.storage.damage import report_damaged_output
from face_assets.utils.arrays import FloatArray, l2_normalize, split_into_slices

PROBE_FILE_NAME = "probe.npy"  # the model's mean embedding of images without a face
MAX_VALUES_IN_MEMORY = 2**24  # 64 MB. More than these stream from disk for each pass


class EmbeddedFaces(NamedTuple):
    faces: pl.DataFrame  # `face_id`, `shard`, `quality` and `yaw`, in the order of `dataset`
    dataset: EmbeddingDataset
    impostors: ImpostorStatistics

    @property
    def face_ids(self) -> pl.Series:
        return self.faces["face_id"]

    def join_table(self, table: pl.DataFrame) -> pl.DataFrame:
        """Return `faces` with the columns of a table that is keyed by `face_id`."""
        return self.faces.join(table, "face_id", "left", maintain_order="left")

    def load_centered_embeddings(self, face_ids: pl.Series) -> FloatArray:
        """Return these faces' embeddings as clustering compares them; zeros where there is none."""
        is_requested = self.face_ids.is_in(face_ids.implode())
        found_ids = self.face_ids.filter(is_requested)
        embeddings = self.dataset.select_faces(is_requested.to_numpy()).load_embeddings()
        padded = np.pad(self.impostors.center_embeddings(embeddings), [(0, 1), (0, 0)])
        rows = face_ids.replace_strict(
            found_ids, range(len(found_ids)), default=-1, return_dtype=pl.Int64
        )
        return padded[rows.to_numpy()]


class EmbeddingOutput(StageOutput):
    @cached_property
    def all_faces(self) -> EmbeddedFaces:
        return self.load_faces(self.shards)

    def load_faces(self, shards: Sequence[str]) -> EmbeddedFaces:
        def read_blocks() -> Iterator[FloatArray]:
            for shard in shards:
                embeddings = self.read_embeddings(shard)
                for rows in split_into_slices(len(embeddings), BLOCK_ROW_COUNT):
                    yield embeddings[rows]

        faces = pl.concat(
            self.read_table(EMBEDDINGS, shard, ["face_id", "quality", "yaw"]).with_columns(
                shard=pl.lit(shard)
            )
            for shard in shards
        )
        photo_ids = faces["face_id"].str.split("_").list.first()
        photo_indices = photo_ids.rle_id().cast(pl.Int32).to_numpy()
        quality = faces["quality"].to_numpy()
        probe_path = self.get_directory(shards[0]) / PROBE_FILE_NAME
        with report_damaged_output(probe_path):
            probe = np.load(probe_path)
        dataset = EmbeddingDataset(read_blocks, len(probe), photo_indices, quality)
        if len(dataset) * dataset.embedding_dim < MAX_VALUES_IN_MEMORY:
            dataset = dataset.load_into_memory()
        sample = dataset.sample_embeddings()
        impostors = estimate_impostor_statistics(sample, estimate_prior_from_probe(sample, probe))
        return EmbeddedFaces(faces, dataset, impostors)

    def read_embeddings(self, shard: str) -> FloatArray:
        """Return one embedding a row of EMBEDDINGS; for a profile, the mean of its two views."""
        plain = self.read_table(EMBEDDINGS, shard, ["face_id", "vector"])
        mirrored = self.read_table(MIRRORED_EMBEDDINGS, shard)
        embeddings = plain["vector"].to_numpy(writable=True)
        profiles = plain.select("face_id", row=pl.row_index()).join(mirrored, "face_id")
        rows = profiles["row"].to_numpy()
        embeddings[rows] = l2_normalize(embeddings[rows] + profiles["vector"].to_numpy())
        return embeddings


def is_profile(mirror_yaw: float) -> pl.Expr:
    """Return whether a face is turned far enough to be embedded mirrored too."""
    return col("yaw").abs() >= mirror_yaw
