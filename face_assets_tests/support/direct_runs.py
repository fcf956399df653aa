"""Running `clean` without Dagster, whose event log takes most of the time of a small run."""

from unittest.mock import patch

from face_assets_tests.support.projects import run_clean


def bypass_dagster():
    """Within the block, the scheduler alone runs the stages and the checks of the job `clean`."""
    return patch("face_assets.orchestration.runner.run_clean_job", _run_stages_and_checks)


def run_direct_clean(photos, project, *options, models=None):
    with bypass_dagster():
        return run_clean(photos, project, *options, models=models)


def _run_stages_and_checks(store):
    from face_assets.execution.scheduler import open_scheduler
    from face_assets.operations.checks import list_failed_checks
    from face_assets.pipeline import build_pipeline

    stages = build_pipeline(store.settings.rounds).assets
    with open_scheduler(store, stages) as scheduler:
        for stage in stages:
            scheduler.run_stage(stage, store.file_index.shards)
    return list_failed_checks(store)
