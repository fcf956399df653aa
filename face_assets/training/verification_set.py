"""From a verification set's images to the cosine of each pair."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from face_assets.errors import InputError
from face_assets.extraction.cropping import extract_central_crops
from face_assets.extraction.decoding.photos import InvalidPhotoError, open_photo
from face_assets.extraction.detection.detector import Detector
from face_assets.extraction.embedding import mirror_crops
from face_assets.models.constants import CROP_SIZE
from face_assets.models.devices import get_crop_batch_size
from face_assets.schemas import VERIFICATION_PAIRS
from face_assets.sources.verification_pairs import VerificationPairs
from face_assets.utils.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    PixelArray,
    compute_row_dot_products,
    l2_normalize,
    split_into_slices,
)
from face_assets.utils.threads import map_in_threads

MAX_IMAGES_IN_MEMORY = 1024


@dataclass(frozen=True)
class VerificationSet:
    crops: PixelArray  # shape (image_count, 112, 112, 3)
    embeddings: FloatArray  # `embed_both_views` with the bundle's recogniser
    pairs: pl.DataFrame  # VERIFICATION_PAIRS


def crop_images(
    images: Sequence[Path | bytes], load_detector: Callable[[], Detector], pairs_path: Path
) -> tuple[PixelArray, int]:
    """Return one crop for each image, and the number of images in which no face was found."""

    def read_image(index: int) -> bytes:
        image = images[index]
        encoded_image = image.read_bytes() if isinstance(image, Path) else image
        try:
            open_photo(encoded_image).decode_pixels(scale=0)  # the cheapest complete decoding
        except InvalidPhotoError as error:
            location = image if isinstance(image, Path) else f"{pairs_path}, image {index + 1}"
            raise InputError(f"{location}: {error}.") from error
        return encoded_image

    crops = np.empty((len(images), CROP_SIZE, CROP_SIZE, 3), np.uint8)
    faceless_image_count = 0
    for chunk in split_into_slices(len(images), MAX_IMAGES_IN_MEMORY):
        encoded_images = [read_image(index) for index in range(chunk.start, chunk.stop)]
        crops[chunk], chunk_faceless_count = extract_central_crops(encoded_images, load_detector)
        faceless_image_count += chunk_faceless_count
    return crops, faceless_image_count


def build_pair_table(pairs: VerificationPairs, is_image_kept: BoolArray) -> pl.DataFrame:
    """Return the pairs of two kept images, with indices that count only the kept images."""
    is_pair_kept = is_image_kept[pairs.image_indices].all(axis=1)
    new_image_indices = np.cumsum(is_image_kept) - 1
    first_images, second_images = new_image_indices[pairs.image_indices[is_pair_kept]].T
    columns = {
        "first_image": first_images,
        "second_image": second_images,
        "is_same_person": pairs.is_same_person[is_pair_kept],
    }
    return pl.DataFrame(columns, VERIFICATION_PAIRS.schema)


def embed_both_views(
    embed_crops: Callable[[PixelArray], FloatArray], crops: PixelArray
) -> FloatArray:
    """Return the plain and the mirrored embeddings, shape (2, len(crops), embedding_dim)."""
    slices = split_into_slices(len(crops), get_crop_batch_size())
    batches = [view[batch] for view in (crops, mirror_crops(crops)) for batch in slices]
    embeddings = np.concatenate(list(map_in_threads(embed_crops, batches)))
    return embeddings.reshape(2, len(crops), -1)


def compute_pair_cosines(view_embeddings: FloatArray, image_indices: IntArray) -> FloatArray:
    """Return each pair's cosine. As in insightface, an image's embedding is the sum of its views.

    Args:
        view_embeddings: shape (view_count, image_count, embedding_dim).
        image_indices: shape (pair_count, 2).
    """
    embeddings = l2_normalize(view_embeddings.sum(axis=0))
    first_images, second_images = image_indices.T
    return compute_row_dot_products(embeddings[first_images], embeddings[second_images])
