"""The outputs of the recogniser's frozen layers, from which training and later rounds start."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from polars import col

from face_assets.execution.output import StageOutput
from face_assets.extraction.decoding.jpeg import decode_jpegs
from face_assets.extraction.embedding import mirror_crops
from face_assets.models.devices import get_crop_batch_size
from face_assets.schemas import EMBEDDINGS, MIRRORED_EMBEDDINGS, Table
from face_assets.stages.alignment import FaceOutput
from face_assets.stages.support.model_loading import StockRecogniser
from face_assets.storage.atomic import write_atomically
from face_assets.storage.damage import PARSE_ERRORS
from face_assets.training.training_config import Depth
from face_assets.utils.arrays import FloatArray, PixelArray, split_into_slices


class View(NamedTuple):
    """The crops as they are, or mirrored, and the table of their embeddings."""

    table: Table
    is_mirrored: bool

    def decode_crops(self, crops: pl.DataFrame) -> PixelArray:
        pixels = decode_jpegs(crops["jpeg"])
        return mirror_crops(pixels) if self.is_mirrored else pixels

    def get_activations_path(self, embeddings_directory: Path) -> Path:
        """The file has a row for each row of `table`, and is deleted with that table."""
        return embeddings_directory / self.table.name / "activations.npy"


PLAIN_VIEW = View(EMBEDDINGS, is_mirrored=False)
MIRRORED_VIEW = View(MIRRORED_EMBEDDINGS, is_mirrored=True)
VIEWS = (PLAIN_VIEW, MIRRORED_VIEW)


@dataclass
class FrozenLayers:
    faces: FaceOutput
    recogniser: StockRecogniser

    def read_outputs(
        self,
        stock_embeddings: StageOutput,
        shard: str,
        face_ids: pl.Series,
        depth: Depth,
        view: View = PLAIN_VIEW,
    ) -> Iterator[FloatArray]:
        """Yield batches of the input of the layers that learn at `depth`, in stored order."""
        if depth == "network":
            yield from self.faces.map_crops(view.decode_crops, shard, face_ids)
            return
        stored = stock_embeddings.read_table(view.table, shard)
        requested = stored.with_row_index("row").filter(col("face_id").is_in(face_ids.implode()))
        if depth == "embedding":
            yield requested["vector"].to_numpy()
            return
        path = view.get_activations_path(stock_embeddings.get_directory(shard))
        try:
            activations = np.load(path, "r")
        except PARSE_ERRORS:  # not cached, or damaged
            cache_path = path if len(requested) == len(stored) else None
            batches = self.compute_activations(shard, face_ids, view, cache_path)
            yield from (batch_activations for _, batch_activations in batches)
        else:
            rows = requested["row"].to_numpy()
            for batch in split_into_slices(len(rows), get_crop_batch_size()):
                yield activations[rows[batch]]

    def compute_activations(
        self, shard: str, face_ids: pl.Series, view: View, cache_path: Path | None
    ) -> Iterator[tuple[FloatArray, FloatArray]]:
        """Yield batches of raw embeddings and activations. Store the latter if they fit."""
        model = self.recogniser.load_model_with_activations()
        byte_budget = self.recogniser.get_activation_budget(shard) / len(VIEWS)

        def compute_batch(crops: pl.DataFrame) -> tuple[FloatArray, FloatArray]:
            embeddings, activations = model.compute_outputs(view.decode_crops(crops))
            return embeddings, activations.astype(np.float16)

        with ExitStack() as stack:
            file = None
            for embeddings, activations in self.faces.map_crops(compute_batch, shard, face_ids):
                if cache_path and not file and len(face_ids) * activations[0].nbytes <= byte_budget:
                    temporary_path = stack.enter_context(write_atomically(cache_path))
                    file = stack.enter_context(temporary_path.open("wb"))
                    shape = (len(face_ids), *activations.shape[1:])
                    header = {"descr": "<f2", "fortran_order": False, "shape": shape}
                    np.lib.format.write_array_header_1_0(file, header)
                if file:
                    file.write(activations.tobytes())
                yield embeddings, activations
