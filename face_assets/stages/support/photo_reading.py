"""Reading the user's photos from their source."""

import io
from dataclasses import dataclass
from typing import Any

from face_assets.execution.task import Task
from face_assets.extraction.decoding.photos import InvalidPhotoError, Photo
from face_assets.schemas import DropReason
from face_assets.sources.base import Source

MAX_FILE_BYTES = 10**9
HEADER_CHECK_BYTES = 2**24  # a larger file may be a video or an archive: read its header first

type PhotoRow = dict[str, Any]  # a row of schemas.PHOTOS


@dataclass
class PhotoReader:
    """A photo that cannot be read marks the task for a retry after the next scan."""

    source: Source
    task: Task

    def read_file(self, path: bytes) -> tuple[bytes, str]:
        """Return the file's content and its SHA-256."""
        try:
            with self.source.open_file(path) as file:
                byte_count = file.seek(0, io.SEEK_END)
                if byte_count > HEADER_CHECK_BYTES:
                    Photo(file)
                if byte_count > MAX_FILE_BYTES:
                    detail = f"{byte_count:,} bytes is over {MAX_FILE_BYTES:,}"
                    raise InvalidPhotoError(DropReason.TOO_LARGE, detail)
                file.seek(0)
                content = file.read()
        except OSError as error:
            self.source.check_available()
            self.task.needs_retry = True
            raise InvalidPhotoError(DropReason.UNREADABLE, error.strerror or str(error)) from error
        return content, self.source.hash_content(path, content)

    def read_unchanged_file(self, row: PhotoRow) -> bytes:
        """Return the content that stitching has hashed."""
        content, sha256 = self.read_file(row["path"])
        if sha256 != row["sha256"]:
            self.task.needs_retry = True
            raise InvalidPhotoError(DropReason.UNREADABLE, "the file changed during the run")
        return content


def describe_drop(error: InvalidPhotoError) -> PhotoRow:
    return {"dropped": error.reason.value, "detail": str(error)}
