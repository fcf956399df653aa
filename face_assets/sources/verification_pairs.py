"""Verification sets: a list of pairs with a directory of images, and insightface's .bin."""

import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from face_assets.errors import InputError
from face_assets.sources.pair_lists import DEFAULT_FOLD_COUNT as DEFAULT_FOLD_COUNT
from face_assets.sources.pair_lists import read_cfp_split, read_pair_list
from face_assets.sources.template_protocol import is_template_protocol
from face_assets.sources.validation import require_file
from face_assets.utils.arrays import BoolArray, IntArray

# Every global that a pickle of bytes, lists and arrays refers to, in NumPy 1 and 2.
ALLOWED_PICKLE_GLOBALS = {("_codecs", "encode"), ("numpy", "dtype"), ("numpy", "ndarray")} | {
    (f"numpy.{package}.{module}", name)
    for package in ("core", "_core")
    for module, name in (
        ("multiarray", "_reconstruct"),
        ("multiarray", "scalar"),
        ("numeric", "_frombuffer"),
    )
}


class VerificationPairs(NamedTuple):
    images: Sequence[Path | bytes]  # distinct files, or distinct encoded images
    image_indices: IntArray  # shape (pair_count, 2)
    is_same_person: BoolArray  # shape (pair_count,)
    fold_count: int


def read_verification_pairs(path: Path, image_directory: Path | None = None) -> VerificationPairs:
    """Read a .bin, a list of pairs or a split of CFP. `image_directory` has a list's images."""
    if is_template_protocol(path):
        raise InputError(f"{path} is a template protocol, which only `evaluate` reads.")
    if is_bin_file(path):
        require_file(path, "a .bin file")
        pairs = _read_bin_file(path)
    else:
        read_pairs = read_cfp_split if path.is_dir() else read_pair_list
        listed_pairs, fold_count = read_pairs(path, image_directory)
        images = [image for pair in listed_pairs for image in pair[:2]]
        pairs = _build_pairs(images, [pair.is_same_person for pair in listed_pairs], fold_count)
    if pairs.is_same_person.all() or not pairs.is_same_person.any():
        raise InputError(f"{path} needs pairs of one person and pairs of two people.")
    return pairs


def is_bin_file(path: Path) -> bool:
    return path.suffix.lower() == ".bin"


def check_images_option(pairs_path: Path | None, image_directory: Path | str | None) -> None:
    if image_directory and (pairs_path is None or is_bin_file(pairs_path)):
        raise InputError(
            f"--images {image_directory} has no effect without --pairs naming a pairs.txt."
        )


class _RestrictedUnpickler(pickle.Unpickler):
    """Loads data only. An unrestricted pickle can call any function."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in ALLOWED_PICKLE_GLOBALS:
            raise pickle.UnpicklingError(f"it would run {module}.{name}")
        return super().find_class(module.replace("numpy.core", "numpy._core"), name)


def _read_bin_file(path: Path) -> VerificationPairs:
    try:
        with path.open("rb") as file:
            buffers, flags = _RestrictedUnpickler(file, encoding="bytes").load()
        images = [memoryview(buffer).tobytes() for buffer in buffers]
        is_same_person = [bool(flag) for flag in flags]
    except Exception as error:  # unpickling a damaged file can raise almost any type
        raise InputError(f"{path} is not a verification set: {error}") from error
    if len(images) != 2 * len(is_same_person):
        raise InputError(f"{path} has {len(images):,} images for {len(is_same_person):,} pairs.")
    return _build_pairs(images, is_same_person, DEFAULT_FOLD_COUNT)


def _build_pairs(
    images: Sequence[Path | bytes], is_same_person: list[bool], fold_count: int
) -> VerificationPairs:
    """`images` has two consecutive entries for each pair, and can repeat."""
    distinct_images = list(dict.fromkeys(images))
    index_by_image = {image: index for index, image in enumerate(distinct_images)}
    image_indices = np.reshape([index_by_image[image] for image in images], (-1, 2))
    return VerificationPairs(
        distinct_images, image_indices, np.array(is_same_person, bool), fold_count
    )
