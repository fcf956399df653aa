"""Dagster's cost for each shard: a first run, an unchanged run and one more photo.

usage: many_shards.py PHOTOS BUNDLE PROJECT [SHARD_COUNT]

Each shard has one of the photos. PROJECT is kept, and a later call skips the first run.
"""

import resource
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

from commands import build_clean_command

from face_assets.storage.project_store import ProjectStore
from face_assets_tests.support.servers import build_environment

DAGSTER_PROGRAM = Path(sys.executable).with_name("dagster")


def count_events(project_directory):
    path = project_directory / "dagster/history/runs/index.db"
    if not path.exists():
        return 0
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute("SELECT count(*) FROM event_logs").fetchone()[0]


def get_child_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure_run(name, command, project_directory):
    environment = build_environment(
        FACE_ASSETS_PROJECT=project_directory, DAGSTER_HOME=project_directory / "dagster"
    )
    start = time.perf_counter(), get_child_cpu_seconds(), count_events(project_directory)
    subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL)
    end = time.perf_counter(), get_child_cpu_seconds(), count_events(project_directory)
    seconds, cpu_seconds, event_count = (b - a for a, b in zip(start, end, strict=True))
    print(f"{name}: {seconds:.1f} s, {cpu_seconds:.1f} CPU s, {event_count:,} events", flush=True)


def run_benchmark(photos_directory, bundle_directory, project_directory, shard_count):
    photo_paths = sorted(path for path in photos_directory.rglob("*") if path.is_file())
    input_directory = project_directory.with_name(f"{project_directory.name}_photos")
    clean_command = build_clean_command(
        input_directory, project_directory, bundle_directory, "--set=shard_size=1"
    )

    def add_photo(index):
        shutil.copy(photo_paths[index], input_directory / f"{index}{photo_paths[index].suffix}")

    if not input_directory.exists():
        input_directory.mkdir()
        for index in range(shard_count):
            add_photo(index)
        measure_run("clean, first run", clean_command, project_directory)
    measure_run("clean, unchanged", clean_command, project_directory)
    shards = ProjectStore(project_directory).file_index.shards
    command = [DAGSTER_PROGRAM, "asset", "materialize", "-m", "face_assets.definitions"]
    command += ["--select", "*dataset", "--partition-range", f"{shards[0]}...{shards[-1]}"]
    measure_run("dagster asset materialize, unchanged", command, project_directory)
    add_photo(len(shards))
    measure_run("clean, one more photo", clean_command, project_directory)


if __name__ == "__main__":
    directories = (Path(argument).absolute() for argument in sys.argv[1:4])
    run_benchmark(*directories, int(sys.argv[4]) if len(sys.argv) > 4 else 1000)
