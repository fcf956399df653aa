"""The drop reason of a file that the listing gives a `problem`, and that is therefore not read."""

from face_assets.schemas import DropReason
from face_assets.sources.system_files import SKIPPED_PROBLEM

LIMIT_PROBLEM_PREFIX = "past a limit: "
NESTED_PROBLEM = "an archive, Parquet file or video inside an archive: unpack the outer archive"
SIDECAR_PROBLEM = "a photo's label, metadata or caption"

DROP_REASONS_BY_PROBLEM = {
    SKIPPED_PROBLEM: DropReason.SKIPPED,
    NESTED_PROBLEM: DropReason.NOT_A_PHOTO,
    SIDECAR_PROBLEM: DropReason.NOT_A_PHOTO,
}


def get_drop_reason(problem: str) -> DropReason:
    if problem.startswith(LIMIT_PROBLEM_PREFIX):
        return DropReason.TOO_LARGE
    return DROP_REASONS_BY_PROBLEM.get(problem, DropReason.UNREADABLE)
