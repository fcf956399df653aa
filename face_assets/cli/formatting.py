"""The API's results as lines of text."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import polars as pl

    from face_assets.api import DatasetSummary, ErasureResult, EvaluationResult, ExportResult

MAX_NAME_EXAMPLES = 3
STAGE_COLUMN_WIDTH = 24


def format_summary(summary: DatasetSummary, seconds: float) -> Iterator[str]:
    yield f"Cleaned in {seconds:.0f} s"
    yield _format_count(summary.file_count, "files")
    yield _format_count(summary.identity_count, "identities")
    yield _format_count(summary.face_count, "faces kept")
    for reason, count in sorted(summary.drop_counts.items(), key=lambda item: -item[1]):
        yield _format_count(count, f"dropped: {reason}")
    if summary.estimated_errors:
        yield f"Estimated errors: {summary.estimated_errors}"
    for round_number, note in summary.training_notes.items():
        yield f"After round {round_number}: model {note}"
    if summary.changes is not None:
        changes = [
            f"{count:,} {name.replace('_', ' ')}"
            for name, count in summary.changes.items()
            if count
        ]
        yield f"Changes since the last run: {', '.join(changes) or 'none'}"
    for line in summary.idle_corrections:
        yield f"corrections.csv, {line}: no effect, for a face that is gone or dropped"
    yield from summary.input_notes
    if summary.names is not None:
        yield from _format_names(summary.names)
        yield f"Names:    {summary.names_path}"
    yield f"Dataset:  {summary.faces_directory}"
    yield f"Manifest: {summary.manifest_path}"
    yield f"Report:   {summary.report_path}"


def format_export(result: ExportResult) -> Iterator[str]:
    for split, counts in result.splits.items():
        yield f"{split}: num_classes = {counts.num_classes}, num_image = {counts.num_image}"
    if count := result.small_identity_count:
        yield f"Left out: {count:,} identities with fewer than {result.min_faces} faces"
    if count := result.withheld_identity_count:
        yield f"Left out: {count:,} identities held out before (--new-split includes them)"
    yield f"Export: {result.destination}"


def serialize_export(result: ExportResult) -> dict[str, object]:
    splits = {
        split: {"num_classes": counts.num_classes, "num_image": counts.num_image}
        for split, counts in result.splits.items()
    }
    return {
        "destination": str(result.destination),
        "splits": splits,
        "min_faces": result.min_faces,
        "small_identity_count": result.small_identity_count,
        "withheld_identity_count": result.withheld_identity_count,
    }


def format_matches(matches: pl.DataFrame) -> Iterator[str]:
    if matches.is_empty():
        yield "No match: the photo has no face, or the dataset has no identity."
    for (query_face,), face_matches in matches.group_by("query_face", maintain_order=True):
        box = ", ".join(f"{edge:.0f}" for edge in face_matches["x1", "y1", "x2", "y2"].row(0))
        yield f"Face {query_face} at ({box})"
        for match in face_matches.iter_rows(named=True):
            yield "{rank:>4}  {similarity:6.3f}  {identity}  (nearest: {source})".format(**match)


def format_explanation(explanation: pl.DataFrame) -> Iterator[str]:
    previous_face_id = None
    for face_id, stage, message in explanation["face_id", "stage", "message"].iter_rows():
        if face_id not in (None, previous_face_id):
            yield ""
        previous_face_id = face_id
        yield f"{stage:{STAGE_COLUMN_WIDTH}}{message}".rstrip()


def format_erasure(result: ErasureResult, target: str) -> Iterator[str]:
    if result.was_already_forgotten:
        yield f"{target} is forgotten already."
    yield f"Photos forgotten: {result.photo_count:,}. The original files are untouched."
    for identity in result.similar_identities:
        yield f"{identity} looks like the same person: check it, and forget it too if so."
    for path, face_count in result.affected_exports.items():
        yield f"The export {path} held {face_count:,} of their faces: delete it, or export again."


def format_evaluation(result: EvaluationResult) -> Iterator[str]:
    if result.accuracy is None:
        yield f"{result.pair_count:,} pairs of templates"
    else:
        accuracy = f"{result.accuracy:.4f} ± {result.accuracy_std:.4f}"
        yield f"Accuracy: {accuracy}, on {result.pair_count:,} pairs"
    for false_accept_rate, true_accept_rate in result.true_accept_rates.items():
        line = f"TAR at FAR {false_accept_rate:g}: {true_accept_rate:.4f}"
        if not result.has_enough_pairs(false_accept_rate):
            line += " (too few pairs: it is the TAR at FAR 0)"
        yield line
    if count := result.faceless_image_count:
        yield f"No face in {count:,} images: their centers were used."


def _format_count(count: int, description: str) -> str:
    return f"{count:>12,}  {description}"


def _format_names(names: pl.DataFrame) -> Iterator[str]:
    """Count the labels of each status but "kept", with examples."""
    for (status,), rows in names.sort("status", "name").group_by("status", maintain_order=True):
        if status == "kept":
            continue
        examples = [
            f"{name!r} into {identity!r}" if identity else repr(name)
            for name, identity in rows["name", "identity"].head(MAX_NAME_EXAMPLES).iter_rows()
        ]
        if len(rows) > MAX_NAME_EXAMPLES:
            examples.append("...")
        yield _format_count(len(rows), f"names {status}: {', '.join(examples)}")
