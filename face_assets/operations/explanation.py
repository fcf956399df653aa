"""What happened to one photo at each stage, according to what the last run stored."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
from polars import col

from face_assets import schemas
from face_assets.clustering.steps import MAX_SINGLE_SHARD_FACES
from face_assets.errors import InputError, OutdatedOutputError
from face_assets.execution.cache import StageCache
from face_assets.execution.output import StageOutput
from face_assets.pipeline import CANVASES, FACES, QUALITY, build_pipeline
from face_assets.publishing.run_record import RunRecord, read_run_record
from face_assets.sources.containers.formats import match_member_names
from face_assets.stages.support.assignments import PASS_MEMBERS_FILE_NAME, AssignmentOutput
from face_assets.stages.support.pipeline_stages import Round
from face_assets.storage.damage import report_damage
from face_assets.storage.project_store import ProjectStore
from face_assets.storage.tables import read_table

EXPLANATION_SCHEMA = dict.fromkeys(("face_id", "stage", "message"), pl.String)

type Row = dict[str, Any]
type Line = tuple[str, str]  # the stage, empty if it is that of the line before, and the message
type FaceLine = tuple[str | None, str, str]  # a row of EXPLANATION_SCHEMA


def explain_photo(store: ProjectStore, photo: str) -> pl.DataFrame:
    for name in store.list_candidate_names(photo):
        files = store.file_index.read_files((col("source") == name) | match_member_names(name))
        if len(files):
            is_container = files["source"].ne(name).any()
            lines = (
                _explain_container(store, name) if is_container else _explain_source(store, name)
            )
            return pl.DataFrame(lines, EXPLANATION_SCHEMA, orient="row")
    locations = ", ".join(str(source.location) for source in store.sources.values())
    raise InputError(f"No photo {photo} in the last scan of {locations}.")


def _explain_container(store: ProjectStore, name: str) -> list[FaceLine]:
    """Count the outcomes of an archive's members or a video's frames, with an example of each."""
    is_own_row = col("source") == name
    columns = ["source", "dropped", "detail"]
    rows = store.read_manifest(columns, is_own_row | match_member_names(name))
    if rows.is_empty():
        raise OutdatedOutputError(f"{name} is not cleaned yet: run `face-assets clean`.")
    members = rows.filter(~is_own_row)
    lines = [("photo", f"{name} holds {members['source'].n_unique():,} files")]
    lines += [("", detail) for detail in rows.filter(is_own_row)["detail"].drop_nulls()]
    outcomes = members.group_by("dropped").agg(pl.len(), col("source").min())
    for reason, row_count, example in outcomes.sort("len", "source", descending=True).rows():
        outcome = f"dropped as {reason}" if reason else "kept"
        lines.append(("dataset", f"{row_count:,} {outcome}, as in {example}"))
    return [(None, *line) for line in lines]


def _explain_source(store: ProjectStore, source: str) -> list[FaceLine]:
    rows = store.read_manifest(predicate=col("source") == source).to_dicts()
    if not rows:
        raise OutdatedOutputError(f"{source} is not cleaned yet: run `face-assets clean`.")
    cache = StageCache(store)
    record = read_run_record(store.layout.dataset_directory)
    with report_damage(store.layout.stages_directory, "run `face-assets clean` to update it"):
        lines: list[FaceLine] = [(None, *line) for line in _explain_file(cache, rows[0])]
        for row in rows:
            face_lines = _explain_face(cache, record, row) if row["face_id"] else ()
            lines += [(row["face_id"], *line) for line in face_lines]
            lines.append((row["face_id"], "dataset", _describe_outcome(store, row)))
    return lines


def _explain_file(cache: StageCache, row: Row) -> Iterator[Line]:
    size = f", {row['photo_width']} x {row['photo_height']}" if row["photo_width"] else ""
    yield "photo", f"{row['source']}{size}, in {row['shard']}"
    canvases = cache.open_output(CANVASES)
    photo_index = canvases.read_table(schemas.PHOTOS, row["shard"])["source"].index_of(
        row["source"]
    )
    tiles = canvases.read_table(schemas.TILES, row["shard"]).filter(photo=photo_index)
    if len(tiles):
        canvas_indices = ", ".join(map(str, tiles["canvas"].unique().sort()))
        yield CANVASES.key, f"tiles: {len(tiles)}, on canvas {canvas_indices}"


def _explain_face(cache: StageCache, record: RunRecord, row: Row) -> Iterator[Line]:
    box = ", ".join(f"{row[name]:.0f}" for name in schemas.BOX_COLUMNS)
    yield FACES.key, f"face {row['face_id']} at ({box})"
    side = math.sqrt((row["x2"] - row["x1"]) * (row["y2"] - row["y1"]))
    measures = (
        row | _read_face_row(cache.open_output(QUALITY), schemas.QUALITY, row) | {"side": side}
    )
    yield QUALITY.key, f"{measures['dropped'] or 'usable'}, score {row['quality']:.2f}"
    for setting_name, threshold in record.settings["quality"].items():
        name = setting_name.removeprefix("min_")
        yield "", f"{name} {measures[name]:.3g}, threshold {threshold:g}"
    yield "", "yaw {yaw:.0f}, pitch {pitch:.0f}, roll {roll:.0f} degrees".format(**row)
    if not measures["dropped"]:
        round_count = len(record.rounds)
        for stages in build_pipeline(round_count).rounds[:round_count]:
            yield from _explain_round(cache, stages, row)


def _explain_round(cache: StageCache, stages: Round, row: Row) -> Iterator[Line]:
    yield stages.searched.key, _describe_search(cache.open_output(stages.searched), row)
    embeddings = cache.open_output(stages.embeddings)
    face_counts = [embeddings.read_report(shard).counts["faces"] for shard in embeddings.shards]
    if len(face_counts) > 1 and sum(face_counts) <= MAX_SINGLE_SHARD_FACES:
        yield "", "the collection is small, so the merge searched it again as one shard"
    shard_ids = embeddings.read_table(schemas.EMBEDDINGS, row["shard"], ["face_id"])["face_id"]
    shard_offset = sum(face_counts[: embeddings.shards.index(row["shard"])])
    face_index = shard_offset + shard_ids.to_list().index(row["face_id"])

    for stage in (stages.merged, stages.pruned, stages.labels):
        output = cache.open_output(stage)
        assignment = _read_face_row(output, schemas.ASSIGNMENTS, row)
        yield stage.key, _describe_assignment(assignment, has_confidence=stage is not stages.merged)
        for message in _describe_passes(output, face_index, is_prune=stage is stages.pruned):
            yield "", message


def _read_face_row(output: StageOutput, table: schemas.Table, row: Row) -> Row:
    rows = output.read_table(table, row["shard"]).filter(face_id=row["face_id"])
    if rows.is_empty():
        raise OutdatedOutputError(
            f"{row['source']} or its stages have changed since the dataset was made: "
            "run `face-assets clean`."
        )
    return rows.row(0, named=True)


def _describe_search(searched: StageOutput, row: Row) -> str:
    result = _read_face_row(searched, schemas.SHARD_CLUSTERS, row)
    thresholds = searched.read_report(row["shard"]).metrics
    within_micro = f"within the threshold {thresholds['micro_threshold']:.3f}"
    within_small = f"within the threshold {thresholds['small_threshold']:.3f}"
    if result["leader_id"] == row["face_id"]:
        return f"opened a cluster: no better face {within_small}"
    if result["is_suspected_duplicate"]:
        return f"suspected duplicate of {result['leader_id']}: {within_micro}"
    return f"joined {result['leader_id']}: {within_small}"


def _describe_assignment(assignment: Row, has_confidence: bool) -> str:
    parts = [assignment["dropped"] or f"in cluster {assignment['cluster']}"]
    if has_confidence and not assignment["dropped"]:
        parts.append(f"confidence {assignment['confidence']:.2f}")
    if assignment["cleaner_score"] is not None:
        parts.append(f"cleaner's score {assignment['cleaner_score']:.2f}")
    return ", ".join(parts)


def _describe_passes(output: AssignmentOutput, face_index: int, is_prune: bool) -> Iterator[str]:
    """Describe each pass that changed the face's cluster, and the last one's nearest candidate."""
    directories = output.list_pass_directories()
    for pass_number, directory in enumerate(directories, 1):
        cluster = int(np.load(directory / PASS_MEMBERS_FILE_NAME, "r")[face_index])
        all_candidates = pl.scan_parquet(directory / schemas.PASS_CANDIDATES.file_name, glob=False)
        candidates = all_candidates.filter(cluster=cluster).sort("is_applied", "log_odds").collect()
        if candidates.is_empty():
            continue
        best = candidates.row(-1, named=True)
        if not best["is_applied"] and pass_number < len(directories):
            continue
        clusters = pl.scan_parquet(directory / schemas.PASS_CLUSTERS.file_name, glob=False)
        size, other_size = (
            clusters.filter(cluster=index).collect()["face_count"].item()
            for index in (cluster, best["candidate"])
        )
        yield (
            f"pass {pass_number}: its cluster of {size} {_describe_action(best, is_prune)} one of "
            f"{other_size}: distance {best['distance']:.3f}, threshold {best['threshold']:.3f}"
        )
        if best["is_applied"] and is_prune:
            return


def _describe_action(candidate: Row, is_prune: bool) -> str:
    if not candidate["is_applied"]:
        return "kept apart from"
    if not is_prune:
        return "merged into"
    return "deleted, being near" if candidate["log_odds"] > 0 else "deleted as possibly part of"


def _describe_outcome(store: ProjectStore, row: Row) -> str:
    if row["identity"]:
        label = f" (labelled {row['claimed_name']})" if row["claimed_name"] else ""
        return (
            f"kept as {row['identity']}{label}, confidence {row['confidence']:.2f}: {row['crop']}"
        )
    detail = row["detail"]
    if row["duplicate_of"]:
        original = store.read_manifest(["source"], col("face_id") == row["duplicate_of"])
        detail = f"{row['duplicate_of']} in {original.item()}"
    if row["dropped"] == schemas.DropReason.EXCLUDED:
        exclusions = read_table(store.layout.dataset_directory / schemas.EXCLUSIONS.file_name)
        template = "{excluded_source}, similarity {similarity:.2f}, threshold {threshold:.2f}"
        detail = template.format(**exclusions.filter(face_id=row["face_id"]).row(0, named=True))
    reason = f"dropped as {row['dropped']}. {schemas.DROP_REASON_DESCRIPTIONS[row['dropped']]}"
    return f"{reason}: {detail}" if detail else reason
