"""A verification set: LFW's pairs.txt with its images, and the same pairs as insightface's .bin."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from polars import col

from face_assets.errors import InputError
from face_assets.publishing.exports.selection import ExportImage, ExportJob
from face_assets.sources.pair_lists import DEFAULT_FOLD_COUNT
from face_assets.utils.arrays import IntArray

FOLD_COUNT = DEFAULT_FOLD_COUNT  # a .bin file cannot state another
MAX_PAIRS_PER_FOLD = 300  # genuine pairs, and as many impostor pairs, as in LFW
MAX_IDENTITY_COUNT = FOLD_COUNT * MAX_PAIRS_PER_FOLD  # one for each genuine pair
MAX_FACES_PER_IDENTITY = 25  # bounds an identity's genuine pairs at 25 * 24 / 2 = 300
IMPOSTOR_OVERSAMPLING = 20  # draws for each pair: repeated and genuine draws are discarded
PICKLE_PROTOCOL = 4


def write_pairs(job: ExportJob) -> pl.LazyFrame:
    candidates = job.faces.filter(col("class") < MAX_IDENTITY_COUNT).collect(engine="streaming")
    paired_faces = _add_lfw_names(sample_pairs(candidates.sort("identity", "face_id")))
    images = list(job.read_images(paired_faces))
    job.directory.write_files({_format_image_path(image): image.data for image in images}.items())

    faces = [image.face for image in images]
    pairs = list(zip(faces[::2], faces[1::2], strict=True))
    header = f"{FOLD_COUNT}\t{len(pairs) // FOLD_COUNT // 2}\n"
    lines = [_format_pair(first, second) for first, second in pairs]
    job.directory.write_file("pairs.txt", (header + "".join(lines)).encode())

    is_genuine = [first["class"] == second["class"] for first, second in pairs]
    contents = ([image.data for image in images], is_genuine)
    job.directory.write_file("pairs.bin", pickle.dumps(contents, PICKLE_PROTOCOL))
    return paired_faces.unique("face_id", maintain_order=True).lazy()


def sample_pairs(faces: pl.DataFrame) -> pl.DataFrame:
    """Return two rows for each distinct pair. A fold has its genuine pairs, then its impostors."""
    generator = np.random.default_rng(0)
    index_in_class = pl.int_range(pl.len()).over("class")
    faces = faces.filter(index_in_class < MAX_FACES_PER_IDENTITY)
    genuine_pairs = _list_genuine_pairs(faces, generator)
    impostor_pairs = _sample_impostor_pairs(faces["class"].to_numpy(), generator)
    available_count = min(len(genuine_pairs), len(impostor_pairs))
    pair_count = min(available_count // FOLD_COUNT, MAX_PAIRS_PER_FOLD) * FOLD_COUNT
    if not pair_count:
        raise InputError(
            f"The held-out identities give {len(genuine_pairs):,} genuine and "
            f"{len(impostor_pairs):,} impostor pairs, and {FOLD_COUNT} of each are needed: "
            "raise --validation."
        )
    genuine_folds = generator.permutation(genuine_pairs[:pair_count]).reshape(FOLD_COUNT, -1)
    impostor_folds = generator.permutation(impostor_pairs[:pair_count]).reshape(FOLD_COUNT, -1)
    return faces[np.stack([genuine_folds, impostor_folds], axis=1).ravel()]


def _list_genuine_pairs(faces: pl.DataFrame, generator: np.random.Generator) -> IntArray:
    """Return all index pairs within a class, shape (pair_count, 2), round-robin over classes."""
    indices = faces.select("class", index=pl.int_range(pl.len()))
    pairs = indices.join(indices, "class").filter(col("index") < col("index_right"))
    shuffled_pairs = pairs.sort("index", "index_right")[generator.permutation(len(pairs))]
    interleaved = shuffled_pairs.sort(pl.int_range(pl.len()).over("class"), maintain_order=True)
    return interleaved["index", "index_right"].to_numpy()


def _sample_impostor_pairs(classes: IntArray, generator: np.random.Generator) -> IntArray:
    """Return distinct index pairs of different classes, shape (pair_count, 2), in random order."""
    if not len(classes):
        return np.empty((0, 2), int)
    draw_count = IMPOSTOR_OVERSAMPLING * FOLD_COUNT * MAX_PAIRS_PER_FOLD
    draws = generator.integers(0, len(classes), (draw_count, 2))
    pairs = np.unique(np.sort(draws), axis=0)
    is_impostor = classes[pairs[:, 0]] != classes[pairs[:, 1]]
    return generator.permutation(pairs[is_impostor])


def _add_lfw_names(faces: pl.DataFrame) -> pl.DataFrame:
    """Add `name`, unique and without whitespace, and each face's `number` within it, from 1."""
    escaped_name = col("identity").str.replace_all(r"\s", "_")
    suffixed_name = pl.format("{}_{}", escaped_name, "class")
    return faces.with_columns(
        name=pl.when(escaped_name == col("identity")).then("identity").otherwise(suffixed_name),
        number=col("face_id").rank("dense").over("class"),
    )


def _format_image_path(image: ExportImage) -> str:
    name = image.face["name"]
    return f"{name}/{name}_{image.face['number']:04}{Path(image.file_name).suffix}"


def _format_pair(first: dict[str, Any], second: dict[str, Any]) -> str:
    if first["class"] == second["class"]:
        return f"{first['name']}\t{first['number']}\t{second['number']}\n"
    return f"{first['name']}\t{first['number']}\t{second['name']}\t{second['number']}\n"
