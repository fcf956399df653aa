"""A fine-tuned recogniser as a directory, and inference from where its frozen layers end."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import cast

import numpy as np
import onnx

from face_assets.extraction.embedding import Recogniser
from face_assets.models.model_file import ModelFile
from face_assets.storage.atomic import remove_path
from face_assets.training.onnx_transforms import (
    apply_mixing_layer,
    extract_trainable_subgraph,
    get_mixing_layer,
)
from face_assets.training.training_config import Depth
from face_assets.utils.arrays import FloatArray, l2_normalize
from face_assets.utils.hashing import hash_file
from face_assets.utils.threads import map_in_threads

# Existing projects hold these files, so the names must not change.
MODEL_FILE_NAME = "recogniser.onnx"
MIXING_FILE_NAME = "mixing.npy"
DEPTH_FILE_NAME = "depth.txt"
PROBE_FILE_NAME = "probe.npy"
DIGEST_FILE_NAME = "sha256.txt"


class FineTunedModel:
    """Each file is read on first use. `digest` and `probe` exist once the model is promoted."""

    def __init__(self, directory: Path, precision: str) -> None:
        self.directory = directory
        self.file = ModelFile(directory / MODEL_FILE_NAME)
        self._precision = precision

    @cached_property
    def depth(self) -> Depth:
        return cast(Depth, (self.directory / DEPTH_FILE_NAME).read_text())

    @cached_property
    def digest(self) -> str:
        return (self.directory / DIGEST_FILE_NAME).read_text()

    @cached_property
    def probe(self) -> FloatArray:
        """The stored value of `Recogniser.probe_embedding`."""
        return np.load(self.directory / PROBE_FILE_NAME)

    @cached_property
    def recogniser(self) -> Recogniser:
        return Recogniser(self.file, self._precision)

    def embed_frozen_outputs(self, batches: Iterator[FloatArray]) -> Iterator[FloatArray]:
        """Yield the unit embeddings of each batch of the frozen layers' outputs.

        Those are, by depth, the bundle's embeddings, the inputs of the last blocks, or the crops.
        """
        if self.depth == "network":
            return map_in_threads(self.recogniser.embed_crops, batches)
        return map(self._trained_layers, batches)

    def promote_candidate(self, stock_probe: FloatArray | None = None) -> None:
        """Store the probe and the digest. A mixing layer maps `stock_probe` without compiling."""
        if self.depth == "embedding" and stock_probe is not None:
            probe = self._trained_layers(stock_probe[None])[0] * np.linalg.norm(stock_probe)
        else:
            probe = self.recogniser.probe_embedding
        np.save(self.directory / PROBE_FILE_NAME, probe)
        (self.directory / DIGEST_FILE_NAME).write_text(hash_file(self.file.path))

    @cached_property
    def _trained_layers(self) -> Callable[[FloatArray], FloatArray]:
        if self.depth == "embedding":  # one matrix product does not justify importing torch
            return partial(apply_mixing_layer, np.load(self.directory / MIXING_FILE_NAME))
        from face_assets.models.backends.torch_backend import TorchBackend

        subgraph = extract_trainable_subgraph(self.file.load_model(), self.depth)
        backend = TorchBackend(subgraph, precision=self._precision)
        return lambda inputs: l2_normalize(backend.run_graph(inputs)[0])


def write_candidate(
    directory: Path, model: onnx.ModelProto, depth: Depth, precision: str
) -> FineTunedModel:
    """Store a model, so that it is validated exactly as it would be used."""
    onnx.save(model, directory / MODEL_FILE_NAME)
    np.save(directory / MIXING_FILE_NAME, get_mixing_layer(model))
    (directory / DEPTH_FILE_NAME).write_text(depth)
    return FineTunedModel(directory, precision)


def remove_candidate(directory: Path) -> None:
    for file_name in (MODEL_FILE_NAME, MIXING_FILE_NAME, DEPTH_FILE_NAME):
        remove_path(directory / file_name)
