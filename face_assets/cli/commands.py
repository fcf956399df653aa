"""One function for each command: it calls the API, and prints the result as text or JSON."""

import json
import logging
import shlex
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from face_assets import api
from face_assets.cli import formatting
from face_assets.cli.process import replace_process
from face_assets.errors import InputError

logger = logging.getLogger(__name__)


def run_clean(photos: list[Any], project: Path, as_json: bool, **options: Any) -> None:
    start_time = time.perf_counter()
    previous_version = api.Project(project).read_dataset_version()
    cleaned = api.clean_photos(photos, project, **options)
    summary = cleaned.summarize_dataset()
    if cleaned.read_dataset_version() == previous_version:  # `changes` are an earlier run's
        summary = replace(summary, changes=dict.fromkeys(summary.changes or {}, 0))
    seconds = time.perf_counter() - start_time
    document = {**summary.to_dict(), "seconds": round(seconds, 2)}
    _print_result(as_json, document, formatting.format_summary(summary, seconds))


def run_scan(project: Path, as_json: bool, **options: Any) -> None:
    result = api.scan_photos(project, **options)
    counts = f"Files: {result.file_count:,}. Shards: {len(result.shards):,}."
    command = (
        f"FACE_ASSETS_PROJECT={shlex.quote(str(result.project.root))} "
        f"DAGSTER_HOME={shlex.quote(str(result.dagster_home))} "
        "dagster asset materialize -m face_assets.definitions --select '*dataset' "
        f"--partition-range {result.partition_range}"
    )
    if logger.isEnabledFor(logging.INFO):  # on a terminal too, where INFO lines are hidden
        print(f"{counts} To clean them:\n  {command}", file=sys.stderr)
    document = {
        "file_count": result.file_count,
        "shard_count": len(result.shards),
        "partition_range": result.partition_range,
    }
    _print_result(as_json, document, [result.partition_range])


def run_ui(project: Path, port: int, watch: bool) -> None:
    command = api.prepare_ui(project, port=port, watch=watch, log_level=_get_server_log_level())
    print(f"Open {command.url}")
    replace_process(command)


def run_review(project: Path, port: int | None) -> None:
    from face_assets.review.server import ReviewServer

    server = ReviewServer(project, port)
    print(f"Open {server.url}", flush=True)
    server.serve_requests()


def run_worker(project: Path) -> None:
    replace_process(api.prepare_worker(project, log_level=_get_server_log_level()))


def run_export(project: Path, destination: str, as_json: bool, **options: Any) -> None:
    result = api.open_project(project).export_dataset(destination, **options)
    _print_result(as_json, formatting.serialize_export(result), formatting.format_export(result))


def run_search(project: Path, photo: Path, top_k: int, as_json: bool) -> None:
    matches = api.open_project(project).search_faces(photo, top_k)
    _print_result(as_json, matches.to_dicts(), formatting.format_matches(matches))


def run_explain(project: Path, photo: str, as_json: bool) -> None:
    explanation = api.open_project(project).explain_photo(photo)
    _print_result(as_json, explanation.to_dicts(), formatting.format_explanation(explanation))


def run_forget(
    project: Path, identity: str | None, photo: str, keep_template: bool, as_json: bool
) -> None:
    if identity is not None:
        result = api.open_project(project).forget_identity(identity, keep_template=keep_template)
    elif keep_template:
        raise InputError("--keep-template needs --identity.")
    else:
        result = api.open_project(project).forget_photo(photo)
    _print_result(as_json, result.to_dict(), formatting.format_erasure(result, identity or photo))


def run_evaluate(as_json: bool, **options: Any) -> None:
    result = api.evaluate_model(**options)
    _print_result(as_json, result.to_dict(), formatting.format_evaluation(result))


def run_cluster(as_json: bool, **options: Any) -> None:
    """The result is JSON with or without --json."""
    print(json.dumps(api.run_clustering(**options).metrics))


def _print_result(as_json: bool, document: object, lines: Iterable[str]) -> None:
    print(json.dumps(document) if as_json else "\n".join(lines))


def _get_server_log_level() -> str:
    return logging.getLevelName(logger.getEffectiveLevel())


COMMANDS: dict[str, Callable[..., None]] = {
    "clean": run_clean,
    "scan": run_scan,
    "review": run_review,
    "ui": run_ui,
    "worker": run_worker,
    "export": run_export,
    "search": run_search,
    "explain": run_explain,
    "forget": run_forget,
    "evaluate": run_evaluate,
    "cluster": run_cluster,
}
