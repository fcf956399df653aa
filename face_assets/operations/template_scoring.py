"""The cosines of a template protocol's pairs, pooled as insightface's IJB evaluation does."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl

from face_assets.errors import InputError
from face_assets.extraction.alignment import align_faces, estimate_transforms
from face_assets.extraction.decoding.photos import InvalidPhotoError, open_photo
from face_assets.extraction.detection.detector import Detector
from face_assets.extraction.embedding import Recogniser
from face_assets.sources.template_protocol import TemplateProtocol
from face_assets.training.verification_set import (
    MAX_IMAGES_IN_MEMORY,
    crop_images,
    embed_both_views,
)
from face_assets.utils.arrays import (
    FloatArray,
    PixelArray,
    compute_row_dot_products,
    l2_normalize,
    split_into_slices,
)
from face_assets.utils.progress import track_progress
from face_assets.utils.threads import map_in_threads


def score_templates(
    protocol: TemplateProtocol, recogniser: Recogniser, load_detector: Callable[[], Detector]
) -> tuple[FloatArray, int]:
    """Return each pair's cosine, and the number of images in which no face was found.

    A template is the sum of its media, and a medium the mean of its images. An image is the sum of
    its two unnormalized views, times its detector score, so that a poor face has little weight.
    """
    media = pl.DataFrame({"template": protocol.template_indices, "medium": protocol.media_ids})
    media_sizes = media.select(pl.len().over("template", "medium")).to_series().to_numpy()
    weights = protocol.detector_scores / media_sizes
    templates = np.zeros((protocol.template_indices.max() + 1, len(recogniser.probe_embedding)))
    faceless_image_count = 0
    chunks = split_into_slices(len(protocol.images), MAX_IMAGES_IN_MEMORY)
    for chunk in track_progress(chunks, "evaluate", len(chunks), " batches"):
        images = protocol.images[chunk]
        if protocol.landmarks is None:
            crops, chunk_faceless_count = crop_images(images, load_detector, Path())
            faceless_image_count += chunk_faceless_count
        else:
            transforms = estimate_transforms(protocol.landmarks[chunk])
            crops = np.stack(
                list(map_in_threads(_align_image, zip(images, transforms, strict=True)))
            )
        views = embed_both_views(lambda batch: recogniser.compute_outputs(batch)[0], crops)
        np.add.at(templates, protocol.template_indices[chunk], views.sum(0) * weights[chunk, None])

    embeddings = l2_normalize(templates).astype(np.float32)
    pair_batches = (
        protocol.pair_indices[rows] for rows in split_into_slices(len(protocol.pair_indices))
    )
    cosines = [compute_row_dot_products(*embeddings[pairs.T]) for pairs in pair_batches]
    return np.concatenate(cosines), faceless_image_count


def _align_image(image_and_transform: tuple[Path, FloatArray]) -> PixelArray:
    image, transform = image_and_transform
    try:
        return align_faces(open_photo(image.read_bytes()), transform[None])[0]
    except InvalidPhotoError as error:
        raise InputError(f"{image}: {error}.") from error
