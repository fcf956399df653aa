"""The text formats of verification sets: those of LFW, CALFW, CPLFW and CFP, and labelled pairs."""

import math
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from more_itertools import divide, flatten, is_sorted

from face_assets.errors import InputError
from face_assets.sources.validation import require_file

DEFAULT_FOLD_COUNT = 10  # as in LFW
IMAGE_SUBDIRECTORIES = ("", "aligned images", "images")  # of CALFW's and CPLFW's archives
CFP_IMAGE_LISTS = {"F": "Pair_list_F.txt", "P": "Pair_list_P.txt"}  # frontal and profile
CFP_SPLIT_NAMES = ("FP", "FF")
LINE_FORMATS = "`name n1 n2`, `name1 n1 name2 n2`, `file label` or `file1 file2 label`"


class Pair(NamedTuple):
    first_image: Path
    second_image: Path
    is_same_person: bool


class Line(NamedTuple):
    location: str  # for messages
    fields: list[str]


def read_lines(path: Path) -> Iterator[Line]:
    """Yield the lines that have fields and are no comment, as `# text` is."""
    require_file(path, "a text file")
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8.") from error
    for line_number, line in enumerate(text.splitlines(), start=1):
        if (fields := _split_fields(line)) and not line.startswith("# "):
            yield Line(f"{path}, line {line_number}", fields)


def find_image(directories: list[Path], name: str, location: str) -> Path:
    paths = [directory / name.replace("\\", "/") for directory in directories]
    for path in filter(Path.is_file, paths):
        return path
    raise InputError(f"{location}: no image {paths[0]}. Is --images right?")


def read_pair_list(path: Path, image_directory: Path | None) -> tuple[list[Pair], int]:
    """Return the pairs in the order of their folds, and the number of folds."""
    lines = list(read_lines(path))
    match lines[0].fields if lines else []:
        case [file, _] if not file.isdecimal():
            read_pairs = _read_two_line_pairs
        case [_, file, _] if not file.isdecimal():
            read_pairs = _read_labelled_pairs
        case _:
            return _read_lfw_pairs(path, lines, image_directory or path.parent)
    directories = [(image_directory or path.parent) / name for name in IMAGE_SUBDIRECTORIES]
    return _distribute_over_folds(list(read_pairs(lines, directories))), DEFAULT_FOLD_COUNT


def read_cfp_split(directory: Path, image_directory: Path | None) -> tuple[list[Pair], int]:
    """Read `Protocol/Split/FP` or `FF`, with a directory of `same.txt` and `diff.txt` a fold."""
    split_directory = directory.resolve()
    folds = sorted(path.parent for path in directory.glob("*/same.txt"))
    if split_directory.name not in CFP_SPLIT_NAMES or not folds:
        raise InputError(
            f"{directory} is a directory: give a list of pairs, a .bin file, or CFP's "
            "Protocol/Split/FP or FF."
        )
    image_lists = [
        _read_cfp_images(split_directory.parents[1] / CFP_IMAGE_LISTS[view], image_directory)
        for view in split_directory.name
    ]
    pairs: list[Pair] = []
    fold_ends: list[int] = []
    for fold in folds:
        for file_name, is_same_person in (("same.txt", True), ("diff.txt", False)):
            for location, fields in read_lines(fold / file_name):
                try:
                    first, second = (
                        images[int(field)]
                        for images, field in zip(image_lists, fields, strict=True)
                    )
                except (KeyError, ValueError):
                    raise InputError(
                        f"{location}: expected two numbers of listed images."
                    ) from None
                pairs.append(Pair(first, second, is_same_person))
        fold_ends.append(len(pairs))
        if len(pairs) != fold_ends[0] * len(fold_ends):
            raise InputError(f"{fold} must have as many pairs as {folds[0]}: {fold_ends[0]:,}.")
    return pairs, len(folds) if len(folds) > 1 else DEFAULT_FOLD_COUNT


def _read_cfp_images(path: Path, image_directory: Path | None) -> dict[int, Path]:
    images = {}
    for location, fields in read_lines(path):
        if len(fields) != 2 or not fields[0].isdecimal():
            raise InputError(f"{location}: expected `number path`.")
        name = re.sub(r"^.*Images[/\\]", "", fields[1]) if image_directory else fields[1]
        images[int(fields[0])] = find_image([image_directory or path.parent], name, location)
    return images


def _read_lfw_pairs(path: Path, lines: list[Line], image_directory: Path) -> tuple[list[Pair], int]:
    """The optional header is `fold_count count` or `count`, of each kind of pair in a fold."""

    @cache
    def list_images_by_stem(name: str) -> dict[str, Path]:
        return {file.stem: file for file in sorted((image_directory / name).glob("*.*"))}

    def find_numbered_image(name: str, number: str, location: str) -> Path:
        stem = f"{name}_{int(number):04}"
        image = list_images_by_stem(name).get(stem)
        return image or find_image([image_directory / name], f"{stem}.jpg", location)

    pairs: list[Pair] = []
    header: list[int] = []
    for location, fields in lines:
        match fields:
            case [name, first, second] if (first + second).isdecimal():
                images = [(name, first), (name, second)]
            case [first_name, first, second_name, second] if (first + second).isdecimal():
                images = [(first_name, first), (second_name, second)]
            case [_] | [_, _] if not pairs and "".join(fields).isdecimal():
                header = list(map(int, fields))
                continue
            case _:
                formats = "`name n1 n2` or `name1 n1 name2 n2`" if pairs else LINE_FORMATS
                raise InputError(f"{location}: expected {formats}.")
        first_image, second_image = (find_numbered_image(*image, location) for image in images)
        pairs.append(Pair(first_image, second_image, is_same_person=len(fields) == 3))

    declared_pair_count = 2 * math.prod(header)
    if header and declared_pair_count != len(pairs):
        raise InputError(
            f"{path} has {len(pairs):,} pairs, but its first line says {declared_pair_count:,}."
        )
    has_fold_count = len(header) == 2 and header[0] > 1
    return pairs, header[0] if has_fold_count else DEFAULT_FOLD_COUNT


def _read_two_line_pairs(lines: list[Line], directories: list[Path]) -> Iterator[Pair]:
    """The label is 0 for two people. For one person, it is 1 in CPLFW, and the fold in CALFW."""
    for location, fields in lines:
        if len(fields) != 2 or not fields[1].isdecimal():
            raise InputError(f"{location}: expected `file label`, with a label of 0 or more.")
    for first, second in zip(lines[::2], lines[1::2], strict=False):
        if bool(int(first.fields[1])) != bool(int(second.fields[1])):
            raise InputError(f"{second.location}: the label differs from that of the line before.")
        images = [
            find_image(directories, line.fields[0], line.location) for line in (first, second)
        ]
        yield Pair(images[0], images[1], int(first.fields[1]) > 0)
    if len(lines) % 2:
        raise InputError(f"{lines[-1].location}: the pair has no second line.")


def _read_labelled_pairs(lines: list[Line], directories: list[Path]) -> Iterator[Pair]:
    for location, fields in lines:
        if len(fields) != 3 or fields[2] not in ("0", "1", "-1"):
            raise InputError(f"{location}: expected `file1 file2 label`, with a label of 1 or 0.")
        first, second = (find_image(directories, name, location) for name in fields[:2])
        yield Pair(first, second, fields[2] == "1")


def _distribute_over_folds(pairs: list[Pair]) -> list[Pair]:
    """If the list has all pairs of one kind first, give each fold a consecutive part of both."""
    kinds = [pair.is_same_person for pair in pairs]
    if not is_sorted(kinds) and not is_sorted(kinds, reverse=True):
        return pairs
    genuine_parts = divide(DEFAULT_FOLD_COUNT, (pair for pair in pairs if pair.is_same_person))
    impostor_parts = divide(DEFAULT_FOLD_COUNT, (pair for pair in pairs if not pair.is_same_person))
    return list(flatten(flatten(zip(genuine_parts, impostor_parts, strict=True))))


def _split_fields(line: str) -> list[str]:
    """Every format has a number as its first or last field, which shows the separator.

    A name can contain spaces only if another character separates the fields.
    """
    for separator in "\t,;":
        fields = [field.strip().strip('"') for field in line.split(separator)]
        fields = list(filter(None, fields))
        has_number = any(re.fullmatch(r"-?[\d.]+", field) for field in fields[:1] + fields[-1:])
        has_spaced_number = any(re.search(r"\s\d+$", field) for field in fields[1:])
        if not fields or (len(fields) > 1 and has_number and not has_spaced_number):
            return fields
    return line.split()
