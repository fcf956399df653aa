"""IJB-style 1:1 protocols, in the layout of insightface's release of IJB-B and IJB-C.

A template is a set of one person's images. Its media are photos, and videos with several frames.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from face_assets.errors import InputError
from face_assets.sources.pair_lists import find_image, read_lines
from face_assets.sources.validation import require_file
from face_assets.utils.arrays import BoolArray, FloatArray, IntArray

# The three files have a common prefix, such as "ijbc_".
PAIRS_SUFFIX = "template_pair_label.txt"
TEMPLATES_SUFFIX = "face_tid_mid.txt"
LANDMARKS_SUFFIX = "name_5pts_score.txt"
IMAGE_DIRECTORY_NAME = "loose_crop"  # beside the directory of those files
LANDMARK_VALUE_COUNT = 10


class TemplateProtocol(NamedTuple):
    """An image has one entry for each template that it is in."""

    images: list[Path]
    template_indices: IntArray  # without gaps
    media_ids: IntArray
    landmarks: FloatArray | None  # shape (image_count, 5, 2)
    detector_scores: FloatArray
    pair_indices: IntArray  # of templates, shape (pair_count, 2)
    is_same_person: BoolArray


def is_template_protocol(path: Path) -> bool:
    return path.name.endswith(PAIRS_SUFFIX)


def read_template_protocol(path: Path, image_directory: Path | None = None) -> TemplateProtocol:
    """`path` is the list of template pairs. The file of landmarks is optional."""
    require_file(path, "a list of template pairs")
    prefix = path.name.removesuffix(PAIRS_SUFFIX)
    templates_path = path.with_name(prefix + TEMPLATES_SUFFIX)
    default_directories = [path.resolve().parent.parent / IMAGE_DIRECTORY_NAME, path.parent]
    directories = [image_directory] if image_directory else default_directories
    names, images, ids = [], [], []
    for location, fields in read_lines(templates_path):
        if len(fields) != 3 or not "".join(fields[1:]).isdecimal():
            raise InputError(f"{location}: expected `file template_id media_id`.")
        names.append(fields[0])
        images.append(find_image(directories, fields[0], location))
        ids.append((int(fields[1]), int(fields[2])))
    image_template_ids, media_ids = np.reshape(ids, (-1, 2)).T
    template_ids, template_indices = np.unique(image_template_ids, return_inverse=True)

    pairs = _read_pairs(path)
    unknown_ids = pairs[:, :2][~np.isin(pairs[:, :2], template_ids)]
    if len(unknown_ids):
        raise InputError(f"{path} has the template {unknown_ids[0]}, which {templates_path} lacks.")
    pair_indices = np.searchsorted(template_ids, pairs[:, :2])

    landmarks = None
    scores: FloatArray = np.ones(len(images))
    if (landmarks_path := path.with_name(prefix + LANDMARKS_SUFFIX)).exists():
        values = _read_landmarks(landmarks_path, names)
        landmarks, scores = values[:, :-1].reshape(-1, 5, 2), values[:, -1]
    return TemplateProtocol(
        images, template_indices, media_ids, landmarks, scores, pair_indices, pairs[:, 2] == 1
    )


def _read_pairs(path: Path) -> IntArray:
    """IJB-C has 15 million lines, too many for `read_lines`."""
    expected = f"{path} must have lines of `template_id1 template_id2 label`"
    try:
        with path.open(encoding="utf-8-sig") as file:
            lines = (line.replace(",", " ").replace(";", " ") for line in file)
            pairs = np.loadtxt(lines, np.int64, ndmin=2)
    except ValueError as error:
        raise InputError(f"{expected}: {error}") from error
    if pairs.shape[1] != 3 or np.unique(pairs[:, 2]).tolist() != [0, 1]:
        raise InputError(f"{expected}, with both labels: 1 for one person, and 0 for two.")
    return pairs


def _read_landmarks(path: Path, names: list[str]) -> FloatArray:
    """Return the landmarks' coordinates and then the score of each of `names`."""
    values_by_name = {}
    for location, (name, *fields) in read_lines(path):
        try:
            values = np.array(fields, float).reshape(LANDMARK_VALUE_COUNT + 1)
        except ValueError:
            raise InputError(f"{location}: expected `file x1 y1 ... x5 y5 score`.") from None
        if not np.isfinite(values).all() or not np.ptp(values[:-1].reshape(5, 2), axis=0).any():
            raise InputError(f"{location}: the landmarks must be finite, and not all the same.")
        values_by_name[name] = values
    for name in names:
        if name not in values_by_name:
            raise InputError(f"{path} has no line for {name}.")
    return np.array([values_by_name[name] for name in names])
