"""Diagnosing the likely cause of a dataset without faces."""

from collections.abc import Mapping
from pathlib import Path

from face_assets.schemas import DROP_REASON_DESCRIPTIONS, DropReason

# These remove no person, so they are reported only if there is no other reason.
INCIDENTAL_REASONS = (DropReason.DUPLICATE, DropReason.NOT_A_PHOTO, DropReason.SKIPPED)
LABEL_REASONS = (DropReason.NO_DOMINANT_PERSON, DropReason.UNLABELLED, DropReason.LABEL_NOISE)
LABEL_REMEDY = (
    "If the names are at another directory level, pass --set label_level=N. "
    "If the labels do not each name one person, use --labels none."
)


def describe_empty_dataset(drop_counts: Mapping[str, int], manifest_path: Path) -> str:
    """Return a message with the most frequent drop reason and a remedy."""
    causes = [reason for reason in drop_counts if reason not in INCIDENTAL_REASONS]
    reason = DropReason(max(causes or drop_counts, key=drop_counts.__getitem__))
    if reason == DropReason.WRONG_SIZE:
        remedy = "The photos are not aligned crops: run without --aligned, or with --no-aligned."
    elif reason in LABEL_REASONS:
        remedy = LABEL_REMEDY
    else:
        remedy = f"{manifest_path} has the reason for each file."
    cause = f"{drop_counts[reason]:,} dropped as {reason} ({DROP_REASON_DESCRIPTIONS[reason]})"
    return f"No face was kept: {cause}. {remedy}"
