"""The labels that a format supplies: WebDataset's sidecar files, and the fields of a record."""

import json
from collections.abc import Iterable
from posixpath import split, splitext

from face_assets.sources.containers.base import Member
from face_assets.sources.problems import SIDECAR_PROBLEM

# The JSON keys and Parquet columns that hold a label, the most specific one first.
LABEL_FIELDS = (
    *("identity", "identity_id", "person", "person_id", "celeb_id", "subject_id"),
    *("label", "cls", "class", "class_id"),
)
LABEL_SUFFIXES = (".cls", ".json")
SIDECAR_SUFFIXES = (*LABEL_SUFFIXES, ".txt")
MAX_LABEL_FILE_BYTES = 2**20


class SidecarLabels:
    """Collects the labels of an archive's `.cls` and `.json` members. A `.cls` takes precedence."""

    def __init__(self) -> None:
        self._labels_by_stem: dict[str, str] = {}
        self._problems: dict[str, str] = {}  # by the name of a label file

    def add_label_file(self, name: str, content: bytes) -> None:
        stem, suffix = splitext(name)
        try:
            text = content.decode(json.detect_encoding(content))  # UTF-8, or UTF-16 of Windows
            if suffix.lower() == ".cls":
                if label := format_label(text):
                    self._labels_by_stem[stem] = label
            elif isinstance(record := json.loads(text), dict):
                field = find_label_field(record)
                if field and (label := format_label(record[field])):
                    self._labels_by_stem.setdefault(stem, label)
        except UnicodeError:
            self._problems[name] = "its text is not UTF-8, so it supplies no label"
        except (ValueError, RecursionError):
            self._problems[name] = "it is not valid JSON, so it supplies no label"

    def label_member(self, member: Member) -> Member:
        """`x/1.face.jpg` takes the label of `x/1.face.cls`, or else of its sample key, `x/1`."""
        if member.name.lower().endswith(SIDECAR_SUFFIXES):
            problem = self._problems.get(member.name, SIDECAR_PROBLEM)
            return member._replace(problem=member.problem or problem)
        directory, file_name = split(member.name)
        sample_key = f"{directory}/{file_name.partition('.')[0]}".removeprefix("/")
        label = self._labels_by_stem.get(splitext(member.name)[0])
        return member._replace(label=label or self._labels_by_stem.get(sample_key))


def is_label_file(member: Member) -> bool:
    has_suffix = member.name.lower().endswith(LABEL_SUFFIXES)
    return has_suffix and not member.problem and member.size <= MAX_LABEL_FILE_BYTES


def find_label_field(field_names: Iterable[str]) -> str | None:
    names = {name.lower(): name for name in field_names}
    return next((names[field] for field in LABEL_FIELDS if field in names), None)


def format_label(value: object) -> str | None:
    """Return text or a whole number as a label. By convention, -1 stands for no label."""
    if isinstance(value, float) and value.is_integer():  # pandas converts a column that has nulls
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, str | int):
        return None
    label = str(value).strip().encode(errors="backslashreplace").decode()
    return None if label in ("", "-1") else label
