"""One ONNX file, with its external weights."""

import hashlib
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import onnx
from google.protobuf.message import DecodeError
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from face_assets.errors import ModelError
from face_assets.models.bundle_settings import RecogniserProperties
from face_assets.models.graph_normalization import normalize_model
from face_assets.models.onnx_graphs import list_stored_tensors
from face_assets.models.signatures import ModelSignature


class _Metadata(NamedTuple):
    signature: ModelSignature
    external_weight_paths: list[Path]


@dataclass(frozen=True)
class ModelFile:
    """It holds no weights, so it is cheap to pickle. Cached values are pickled with it."""

    path: Path
    stated_properties: RecogniserProperties | None = None  # from bundle.toml

    @property
    def signature(self) -> ModelSignature:
        """The input and the outputs as the file declares them, before normalization."""
        return self._metadata.signature

    @property
    def fixed_input_size(self) -> tuple[int, int] | None:
        """The height and width that the file declares. A loaded detector takes any size."""
        return self.signature.fixed_input_size

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of the ONNX file, its external weights and its stated properties."""
        running_hash = hashlib.sha256()
        for path in self.list_files():
            with path.open("rb") as file:
                hashlib.file_digest(file, lambda: running_hash)
        if self.stated_properties:
            running_hash.update(self.stated_properties.model_dump_json(exclude_none=True).encode())
        return running_hash.hexdigest()

    def list_files(self) -> list[Path]:
        """Return the ONNX file, then each file that holds its external weights."""
        return [self.path, *self._metadata.external_weight_paths]

    def load_model(self) -> onnx.ModelProto:
        """Return a new copy of the model, with one input and float32 weights.

        A recogniser maps RGB crops of shape (N, 3, 112, 112) to one output of shape (N, D).
        A detector takes any height and width.
        """
        with self._report_damage():
            model = onnx.load(self.path, format="protobuf")
        normalize_model(model, self.stated_properties)
        return model

    def copy_file(self, destination: Path) -> None:
        """Write the model as one file, which needs neither external weights nor bundle.toml."""
        if self.stated_properties:
            onnx.save(self.load_model(), destination)
        elif self._metadata.external_weight_paths:
            onnx.save(onnx.load(self.path), destination)
        else:
            shutil.copyfile(self.path, destination)

    @cached_property
    def _metadata(self) -> _Metadata:
        with self._report_damage():
            model = onnx.load(self.path, format="protobuf", load_external_data=False)
            external_tensors = filter(uses_external_data, list_stored_tensors(model.graph))
            locations = {ExternalDataInfo(tensor).location for tensor in external_tensors}
            if locations:  # checks that each file is complete, and inside the directory
                onnx.load_external_data_for_model(model, str(self.path.parent))
        weight_paths = [self.path.parent / location for location in sorted(locations)]
        return _Metadata(ModelSignature.read_graph(model.graph), weight_paths)

    @contextmanager
    def _report_damage(self) -> Iterator[None]:
        try:
            yield
        except DecodeError as error:
            raise ModelError(f"{self.path} is damaged or not ONNX: download it again.") from error
        except (onnx.checker.ValidationError, ValueError) as error:
            raise ModelError(f"{self.path} has unusable external weights: {error}") from error
