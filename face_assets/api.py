"""The public functions. Each validates its arguments, and imports only the libraries it needs.

Every failure that the user can fix is raised as a `FaceAssetsError`.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from face_assets.errors import FaceAssetsError, InputError
from face_assets.orchestration.cancellation import cancel_active_jobs as cancel_active_jobs
from face_assets.orchestration.error_translation import translate_errors
from face_assets.utils.arguments import (
    parse_count,
    parse_flag,
    parse_fraction,
    parse_optional_path,
    parse_path,
    parse_text,
    parse_texts,
)
from face_assets.utils.environment import check_operating_system, disable_telemetry

if TYPE_CHECKING:
    import polars as pl
    from numpy.typing import ArrayLike

    from face_assets.operations.embedding_clustering import ClusteringResult
    from face_assets.operations.erasure.requests import ErasureResult as ErasureResult
    from face_assets.operations.evaluation import EvaluationResult as EvaluationResult
    from face_assets.operations.review.session import ReviewSession as ReviewSession
    from face_assets.operations.summary import DatasetSummary as DatasetSummary
    from face_assets.orchestration.code_location import Definitions
    from face_assets.orchestration.servers import ServerCommand as ServerCommand
    from face_assets.publishing.exports.writer import ExportResult as ExportResult
    from face_assets.storage.project_store import ProjectStore

logger = logging.getLogger(__name__)

type PathArgument = str | os.PathLike[str]
type SettingChanges = Mapping[str, object] | Iterable[tuple[str, object]]  # by dotted name
type Locations = PathArgument | list[PathArgument]  # paths or URLs
type ExportFormat = Literal["folders", "recordio", "webdataset", "parquet", "pairs"]


@contextmanager
def _enter_api_call() -> Iterator[None]:
    check_operating_system()
    disable_telemetry()
    with translate_errors():
        yield


@dataclass(frozen=True)
class Project:
    """A project directory. Each method reads the files as they are at the time of its call."""

    root: Path

    def __fspath__(self) -> str:
        """Any function that takes a project's directory takes the project too."""
        return str(self.root)

    @_enter_api_call()
    def update_dataset(self) -> None:
        """Do what `clean_photos` does with the saved arguments, such as applying corrections."""
        from face_assets.orchestration import project_updates

        with _scan_and_lock_project(self.root, None, retrain=False, allow_removal=False) as store:
            project_updates.complete_event_log_erasure(store, is_required=False)
            project_updates.update_dataset(store)

    @_enter_api_call()
    def read_manifest(self) -> pl.DataFrame:
        """Return a row for each face, and one for each file without a face."""
        return _open_store(self.root).read_manifest()

    @_enter_api_call()
    def read_embeddings(self) -> pl.DataFrame:
        """Return `face_id` and `embedding`, as the final model computed it."""
        from face_assets.operations.embeddings import read_embeddings

        return read_embeddings(_open_store(self.root))

    @_enter_api_call()
    def summarize_dataset(self) -> DatasetSummary:
        """Return the dataset's counts and paths, and what the run that built it changed."""
        from face_assets.operations.summary import summarize_dataset

        return summarize_dataset(_open_store(self.root))

    @_enter_api_call()
    def read_dataset_version(self) -> str | None:
        """Return the hash of the dataset's inputs, or None if there is no dataset."""
        from face_assets.storage.layout import ProjectLayout
        from face_assets.storage.stage_records import read_record

        directory = ProjectLayout(self.root).dataset_directory
        record = read_record(directory) if directory.is_dir() else None
        return record.input_hash if record and record.input_hash else None

    @_enter_api_call()
    def search_faces(self, photo: PathArgument | bytes, top_k: int = 5) -> pl.DataFrame:
        """Return the `top_k` most similar identities for each face in `photo`.

        Args:
            photo: An image file's path or content.
        """
        from face_assets.operations.face_search import search_faces

        query = photo if isinstance(photo, bytes) else parse_path("photo", photo)
        return search_faces(_open_store(self.root), query, parse_count("top_k", top_k))

    @_enter_api_call()
    def explain_photo(self, photo: PathArgument) -> pl.DataFrame:
        """Return what each stage decided about a photo: `face_id`, `stage` and `message`.

        Args:
            photo: Its path, or its `source` in the manifest.
        """
        from face_assets.operations.explanation import explain_photo

        return explain_photo(_open_store(self.root), parse_text("photo", photo))

    @_enter_api_call()
    def export_dataset(
        self,
        destination: PathArgument,
        *,
        format: ExportFormat = "folders",
        stage: str = "dataset",
        originals: bool = False,
        min_faces: int | None = None,
        max_faces: int | None = None,
        validation: float | None = None,
        new_split: bool = False,
        crop_size: int = 112,
        margin: float = 0.0,
        embeddings: bool = False,
    ) -> ExportResult:
        """Write a frozen copy of the dataset to a new or empty directory, or to a URL.

        Args:
            stage: For `folders`, the asset to export, such as "merged_folders".
            originals: For `folders`, write the photos in place of the crops.
            min_faces: Omit smaller identities. The default is 2, and 1 for `folders`.
            max_faces: The most faces to write of each identity.
            validation: The fraction of identities to hold out.
            new_split: Disregard the sides on which earlier exports put each identity.
            crop_size: The width and height of the crops, which are warped again from the photos.
            margin: Added on each side of a crop, as a fraction of its width.
            embeddings: For `parquet`, add each face's embedding.
        """
        from face_assets.operations.export import export_dataset
        from face_assets.orchestration import project_updates
        from face_assets.storage.locks import lock_project

        result = export_dataset(
            self.root,
            parse_text("destination", destination),
            export_format=parse_text("format", format),
            stage=parse_text("stage", stage),
            originals=parse_flag("originals", originals),
            min_faces=None if min_faces is None else parse_count("min_faces", min_faces),
            max_faces=None if max_faces is None else parse_count("max_faces", max_faces),
            validation=None if validation is None else parse_fraction("validation", validation),
            new_split=parse_flag("new_split", new_split),
            crop_size=parse_count("crop_size", crop_size),
            margin=parse_fraction("margin", margin),
            embeddings=parse_flag("embeddings", embeddings),
        )
        if project_updates.is_event_log_erasure_pending(store := _open_store(self.root)):
            with lock_project(self.root):
                project_updates.complete_event_log_erasure(store, is_required=False)
        return result

    @_enter_api_call()
    def forget_identity(self, identity: str, *, keep_template: bool = False) -> ErasureResult:
        """Remove a person's photos from everything in the project, and keep them out.

        Args:
            keep_template: Store one embedding of the person, to keep their new photos out too.
        """
        from face_assets.operations.erasure.requests import forget_identity
        from face_assets.orchestration.erasure import run_erasure

        identity = parse_text("identity", identity)
        keep_template = parse_flag("keep_template", keep_template)
        return run_erasure(self.root, lambda store: forget_identity(store, identity, keep_template))

    @_enter_api_call()
    def forget_photo(self, photo: PathArgument) -> ErasureResult:
        """Remove a photo and its copies from everything in the project, and keep them out.

        Args:
            photo: Its path, or its `source` in the manifest.
        """
        from face_assets.operations.erasure.requests import forget_photo
        from face_assets.orchestration.erasure import run_erasure

        photo = parse_text("photo", photo)
        return run_erasure(self.root, lambda store: forget_photo(store, photo))


@dataclass(frozen=True)
class ScanResult:
    project: Project
    dagster_home: Path
    file_count: int
    shards: list[str]

    @property
    def partition_range(self) -> str:
        """The value for Dagster's `--partition-range`."""
        return f"{self.shards[0]}...{self.shards[-1]}"


@_enter_api_call()
def open_project(project: PathArgument) -> Project:
    """Return an existing project."""
    return Project(_open_store(parse_path("project", project)).layout.root)


@_enter_api_call()
def open_review(project: PathArgument) -> ReviewSession:
    """Return the logic of the review app, which has begun to prepare its questions."""
    from face_assets.operations.review.session import ReviewSession

    return ReviewSession(open_project(project).root)


@_enter_api_call()
def clean_photos(
    photos: Locations,
    project: PathArgument,
    *,
    models: PathArgument | None = None,
    labels: PathArgument | None = None,
    exclude: Locations | None = None,
    aligned: bool | None = None,
    rounds: int | None = None,
    pairs: PathArgument | None = None,
    images: PathArgument | None = None,
    settings: SettingChanges | None = None,
    retrain: bool = False,
    allow_removal: bool = False,
) -> Project:
    """Create or update `project`, so that its dataset reflects `photos` as they are now.

    The arguments up to `settings` are saved in the project. None keeps the saved value.

    Args:
        photos: A source such as a directory tree, or a list of sources to merge. It is only read.
        models: A model bundle's name or directory.
        labels: "none", "folders" for the names of directories, or the path of a label file.
        exclude: Sources, such as test sets, whose people are removed from the dataset.
        aligned: The photos are aligned 112 px crops, so detection is skipped.
        rounds: The most rounds of clustering, with retraining between them.
        pairs: A verification set: a pairs.txt or an insightface .bin.
        images: The directory of a pairs.txt's images, if they are not beside it.
        settings: Any other settings, such as `{"merge.threshold": 0.5}`.
        retrain: Train a new model, however little has changed.
        allow_removal: Confirm that much of the dataset may be removed.
    """
    from face_assets.orchestration.project_updates import complete_event_log_erasure, update_dataset

    with _scan_and_lock_project(
        project,
        settings,
        retrain,
        allow_removal,
        photos=parse_texts("photos", photos),
        exclude=exclude,
        models=models,
        labels=labels,
        aligned=aligned,
        rounds=rounds,
        pairs=pairs,
        images=images,
    ) as store:
        complete_event_log_erasure(store, is_required=False)
        update_dataset(store)
    return Project(store.layout.root)


@_enter_api_call()
def scan_photos(
    project: PathArgument,
    *,
    settings: SettingChanges | None = None,
    retrain: bool = False,
    allow_removal: bool = False,
    **options: object,
) -> ScanResult:
    """Register the photos as shards in the project's Dagster instance, without cleaning them.

    Args:
        options: `photos`, which a new project needs, and the other arguments of `clean_photos`.
    """
    from face_assets.orchestration.instance import initialize_instance
    from face_assets.orchestration.project_updates import complete_event_log_erasure

    with _scan_and_lock_project(project, settings, retrain, allow_removal, **options) as store:
        complete_event_log_erasure(store, is_required=False)
        initialize_instance(store)
        layout = store.layout
        file_index = store.file_index
        file_count = len(file_index.files)
        return ScanResult(Project(layout.root), layout.dagster_home, file_count, file_index.shards)


def cluster_embeddings(
    embeddings: ArrayLike | PathArgument,
    *,
    embedding_dim: int | None = None,
    column: str | None = None,
    settings: SettingChanges | None = None,
) -> pl.DataFrame:
    """Return `row`, `identity`, `confidence`, `duplicate_of` and `dropped` for each embedding.

    Args:
        embeddings: An array of shape (face_count, embedding_dim), or a .npy, .parquet or .bin file.
        embedding_dim: Of a .bin file's rows.
        column: Of a Parquet file with several columns of lists.
        settings: `signature`, `candidates`, and those of `search`, `merge` and `prune`.
    """
    result = run_clustering(
        embeddings, embedding_dim=embedding_dim, column=column, settings=settings
    )
    return result.labels


@_enter_api_call()
def run_clustering(
    embeddings: ArrayLike | PathArgument,
    *,
    output_directory: PathArgument | None = None,
    true_labels: ArrayLike | PathArgument | None = None,
    embedding_dim: int | None = None,
    column: str | None = None,
    settings: SettingChanges | None = None,
) -> ClusteringResult:
    """Like `cluster_embeddings`, but also return metrics, and optionally write labels.parquet."""
    from face_assets.operations import embedding_clustering

    if embedding_dim is not None:
        embedding_dim = parse_count("embedding_dim", embedding_dim)
    return embedding_clustering.cluster_embeddings(
        _parse_array_or_path(embeddings),
        output_directory=parse_optional_path("output_directory", output_directory),
        true_labels=None if true_labels is None else _parse_array_or_path(true_labels),
        embedding_dim=embedding_dim,
        column=None if column is None else parse_text("column", column),
        settings=_parse_settings(settings),
    )


@_enter_api_call()
def evaluate_model(
    models: PathArgument,
    pairs: PathArgument,
    *,
    images: PathArgument | None = None,
    false_accept_rates: Sequence[float] | None = None,
    roc_path: PathArgument | None = None,
) -> EvaluationResult:
    """Measure a model bundle's recogniser on a verification set.

    Args:
        models: A bundle's name or directory.
        pairs: A pairs.txt or an insightface .bin.
        images: The directory of a pairs.txt's images, if they are not beside it.
        false_accept_rates: Where to report the true accept rate. The default is 0.1 to 0.0001.
        roc_path: A .png file to which to write the ROC curve.
    """
    from more_itertools import always_iterable

    from face_assets.operations import evaluation

    if false_accept_rates is not None:
        rates = always_iterable(false_accept_rates)
        false_accept_rates = [parse_fraction("false_accept_rates", rate) for rate in rates]
    return evaluation.evaluate_model(
        parse_text("models", models),
        parse_path("pairs", pairs),
        images=parse_optional_path("images", images),
        false_accept_rates=false_accept_rates,
        roc_path=parse_optional_path("roc_path", roc_path),
    )


def build_definitions(
    project: PathArgument, key_prefix: str | Sequence[str] | None = None, *, watch: bool = False
) -> Definitions:
    """Return a project's assets, checks, jobs, sensor and schedule, for `Definitions.merge`.

    Args:
        project: Its directory, which need not exist yet.
        key_prefix: Prefixes the asset keys and every other name, so that projects can coexist.
        watch: Start the sensor and the schedule by default.
    """
    check_operating_system()
    with translate_errors():  # the telemetry of the caller's Dagster is the caller's choice
        from face_assets.orchestration.code_location import build_project_definitions
        from face_assets.orchestration.namespace import parse_key_prefix

        root = parse_path("project", project).absolute()
        namespace = parse_key_prefix(key_prefix)
        return build_project_definitions(root, namespace, parse_flag("watch", watch))


@_enter_api_call()
def prepare_ui(
    project: PathArgument, *, port: int = 3000, watch: bool = False, log_level: str = "INFO"
) -> ServerCommand:
    """Return the command that serves Dagster's UI and daemon for the project, on loopback.

    Args:
        watch: Start the sensor and the schedule.
    """
    from face_assets.orchestration.instance import initialize_instance
    from face_assets.orchestration.servers import build_ui_command, check_port_is_free

    store = _open_store(parse_path("project", project))
    _validate_schedule(store.settings.watch.schedule)
    check_port_is_free(parse_count("port", port))
    if not store.file_index.shards:  # the UI could launch no asset
        try:
            scan_photos(project)
        except FaceAssetsError as error:
            logger.warning("No shards yet. %s Then launch the job scan.", error)
    initialize_instance(_open_store(store.layout.root))
    return build_ui_command(store, port, parse_flag("watch", watch), log_level)


@_enter_api_call()
def prepare_worker(project: PathArgument, *, log_level: str = "INFO") -> ServerCommand:
    """Return the command that joins each of the project's runs, on one of many machines."""
    from face_assets.orchestration.servers import build_worker_command, check_workers_are_enabled

    store = _open_store(parse_path("project", project))
    check_workers_are_enabled(store)
    return build_worker_command(store, log_level)


def _open_store(root: Path) -> ProjectStore:
    from face_assets.storage.project_store import ProjectStore

    return ProjectStore(root)


def _scan_and_lock_project(
    project: PathArgument,
    settings: SettingChanges | None,
    retrain: bool,
    allow_removal: bool,
    **options: object,
) -> AbstractContextManager[ProjectStore]:
    from face_assets.operations.ingestion import resolve_setting_changes, scan_project

    for name in ("photos", "exclude", "labels", "models", "pairs", "images"):
        if options.get(name) is not None:
            parse_option = parse_texts if name in ("photos", "exclude") else parse_text
            options[name] = parse_option(name, options[name])
    return scan_project(
        parse_path("project", project),
        resolve_setting_changes(_parse_settings(settings), **options),
        validate_schedule=_validate_schedule,
        retrain=parse_flag("retrain", retrain),
        allow_removal=parse_flag("allow_removal", allow_removal),
    )


def _validate_schedule(cron_expression: str) -> None:
    from face_assets.orchestration.automation import validate_schedule

    validate_schedule(cron_expression)


def _parse_array_or_path(value: ArrayLike | PathArgument) -> ArrayLike | Path:
    return parse_path("path", value) if isinstance(value, str | os.PathLike) else value


def _parse_settings(settings: SettingChanges | None) -> dict[str, str]:
    from face_assets.config import normalize_setting_changes

    changes = settings.items() if isinstance(settings, Mapping) else settings or ()
    try:
        return normalize_setting_changes(changes)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"settings={settings!r}: give a mapping such as {{'merge.threshold': 0.5}}."
        ) from error
