"""The time of a first run through each entry point, as a ratio to `face-assets clean`.

usage: entry_points.py PHOTOS BUNDLE

The backfills are launched in Chromium, and timed from the click, with the UI already running.
"""

import re
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import dagster as dg
from commands import COMMAND_PREFIX, build_clean_command, measure_command
from playwright.sync_api import sync_playwright

from face_assets_tests.support.servers import (
    build_environment,
    fetch_served_assets,
    start_webserver,
    wait_until,
)

DAGSTER_PROGRAM = Path(sys.executable).with_name("dagster")
BACKFILL_TIMEOUT_SECONDS = 3600


def scan_photos(photos_directory, bundle_directory, project_directory):
    """Return the partition range."""
    options = ["--photos", photos_directory, "--models", bundle_directory, "--quiet"]
    command = [*COMMAND_PREFIX, "scan", project_directory, *options]
    return subprocess.check_output(command, text=True).strip()


def time_clean(photos_directory, bundle_directory, project_directory):
    command = build_clean_command(photos_directory, project_directory, bundle_directory)
    return measure_command(command).seconds


def time_materialization(photos_directory, bundle_directory, project_directory):
    start_time = time.perf_counter()
    partition_range = scan_photos(photos_directory, bundle_directory, project_directory)
    command = [DAGSTER_PROGRAM, "asset", "materialize", "-m", "face_assets.definitions"]
    command += ["--select", "*dataset", "--partition-range", partition_range]
    environment = build_environment(
        FACE_ASSETS_PROJECT=project_directory, DAGSTER_HOME=project_directory / "dagster"
    )
    subprocess.run(command, env=environment, check=True)
    return time.perf_counter() - start_time


def launch_backfill(page):
    """Launch a backfill of all partitions, and return the time of the click."""
    page.get_by_role("button", name="Materialize all").click()
    page.get_by_role("button", name="All", exact=True).click()
    with page.expect_response(re.compile("op=Launch")):
        page.get_by_role("button", name=re.compile("Launch")).click()
        return time.perf_counter()


def time_backfill(page_path, photos_directory, bundle_directory, project_directory):
    scan_photos(photos_directory, bundle_directory, project_directory)
    ui_command = [*COMMAND_PREFIX, "ui", project_directory]
    with (
        dg.DagsterInstance.from_config(str(project_directory / "dagster")) as instance,
        start_webserver(ui_command, project_directory) as url,
        sync_playwright() as playwright,
    ):
        fetch_served_assets(url)
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(f"{url}/{page_path}")
        start_time = launch_backfill(page)
        page.close()
        get_event = partial(instance.get_latest_materialization_event, dg.AssetKey("dataset"))
        wait_until(get_event, BACKFILL_TIMEOUT_SECONDS)
        return time.perf_counter() - start_time


ENTRY_POINTS = {
    "face-assets clean": time_clean,
    "dagster asset materialize": time_materialization,
    "backfill of the job": partial(time_backfill, "locations/face_assets.definitions/jobs/clean"),
    "backfill of the asset graph": partial(time_backfill, "asset-groups"),
}


def run_benchmark(photos_directory, bundle_directory):
    clean_seconds = None
    for name, time_first_run in ENTRY_POINTS.items():
        with tempfile.TemporaryDirectory() as project_directory:
            seconds = time_first_run(photos_directory, bundle_directory, Path(project_directory))
        clean_seconds = clean_seconds or seconds
        print(f"{name}: {seconds:.1f} s, {seconds / clean_seconds:.2f} x clean", flush=True)


if __name__ == "__main__":
    run_benchmark(*(Path(argument).absolute() for argument in sys.argv[1:]))
