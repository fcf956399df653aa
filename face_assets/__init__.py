"""Face Assets turns a collection of photos into a clean face recognition training set.

Each name is imported on first use. docs/python-api.md is the reference.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from face_assets.errors import (
    DamagedFileError,
    EmptyDatasetError,
    ExecutionError,
    FaceAssetsError,
    InputError,
    LargeRemovalError,
    ModelError,
    OutdatedOutputError,
    ProjectBusyError,
    ProjectError,
    SettingsError,
    SetupError,
)

__all__ = [
    "DamagedFileError",
    "EmptyDatasetError",
    "ExecutionError",
    "FaceAssetsError",
    "FaceDataset",
    "InputError",
    "LargeRemovalError",
    "ModelError",
    "OutdatedOutputError",
    "Project",
    "ProjectBusyError",
    "ProjectError",
    "SettingsError",
    "SetupError",
    "build_definitions",
    "clean_photos",
    "cluster_embeddings",
    "evaluate_model",
    "open_project",
]

if TYPE_CHECKING:
    from face_assets.api import (
        Project,
        build_definitions,
        clean_photos,
        cluster_embeddings,
        evaluate_model,
        open_project,
    )
    from face_assets.operations.face_dataset import FaceDataset
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module_name = "operations.face_dataset" if name == "FaceDataset" else "api"
        return getattr(import_module(f"{__name__}.{module_name}"), name)

    def __dir__() -> list[str]:
        return __all__
