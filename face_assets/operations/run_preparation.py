"""What happens before Dagster is imported, which takes a second and is often unnecessary."""

from face_assets.execution.cache import StageCache
from face_assets.execution.compute import configure_compute
from face_assets.execution.scheduler import Scheduler, StageGroup
from face_assets.pipeline import build_pipeline
from face_assets.stages.support.model_loading import load_detector, load_recogniser
from face_assets.storage.project_store import ProjectStore
from face_assets.storage.stage_records import read_record


def find_outdated_work(store: ProjectStore) -> StageGroup | None:
    """Return the first stages that need to run, or None if the project is up to date."""
    pipeline = build_pipeline(store.settings.rounds)
    return Scheduler(StageCache(store)).find_outdated_group(pipeline.assets)


def preload_models(store: ProjectStore, group: StageGroup) -> None:
    """Compile the models now if `group` has a new shard, which is sure to need them."""
    faces = build_pipeline(store.settings.rounds).faces
    directory = StageCache(store).open_output(faces).get_directory(group.shards[-1])
    if faces not in group.stages or read_record(directory):
        return
    with configure_compute(store.settings.device):
        if not store.is_aligned:
            load_detector(store)
        load_recogniser(store)


def finish_current_project(store: ProjectStore) -> None:
    """For an up-to-date project, do only what follows every run, such as garbage collection."""
    dataset = build_pipeline(store.settings.rounds).dataset
    Scheduler(StageCache(store)).run_stage(dataset, store.file_index.shards)
