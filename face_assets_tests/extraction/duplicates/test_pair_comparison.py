import tempfile

import numpy as np
import polars as pl

from face_assets.extraction.alignment import create_prealigned_faces
from face_assets.extraction.decoding.jpeg import encode_jpeg
from face_assets.extraction.detection.faces import build_face_table
from face_assets.extraction.duplicates.pair_comparison import (
    CopyComparer,
    compute_copy_attributes,
    find_exact_originals,
)
from face_assets_tests.support.photos import load_face


def encode_crop(number, quality=95):
    return encode_jpeg(np.asarray(load_face(1, number).resize((112, 112))), quality)


def build_faces(encoded_crops, **columns):
    """Return rows of the faces table with their crops. Each face is in a photo of its own."""
    faces = build_face_table(create_prealigned_faces(range(len(encoded_crops))))
    default_columns = {
        "face_id": pl.format("face_{}", "photo"),
        "sha256": pl.format("photo_{}", "photo"),
        "jpeg": pl.Series(encoded_crops),
        "crop_hash": pl.Series(encoded_crops),
        "width": 112,
        "height": 112,
        "quantization_step": 5.0,
        "is_grayscale": False,
    }
    return faces.with_columns(**default_columns | columns)


def test_compressed_copy_is_more_altered_and_another_photo_is_no_copy():
    encoded_crops = [encode_crop(1), encode_crop(1, quality=30), encode_crop(2)]
    faces = build_faces(encoded_crops, quantization_step=pl.Series([5.0, 96.0, 5.0]))

    def read_crops_in_reverse(_shard, face_ids):
        crops = faces["face_id", "jpeg"].filter(pl.col("face_id").is_in(face_ids.implode()))
        return crops.reverse().iter_slices(2)

    attributes = compute_copy_attributes(faces, "0")
    with tempfile.TemporaryFile() as file:
        comparer = CopyComparer(attributes, read_crops_in_reverse, file)
        results = comparer.compare_pairs(np.array([[0, 1], [1, 0], [0, 2]]), np.full(3, 0.2))
    np.testing.assert_array_equal(results, [-1, 1, np.nan])


def test_exact_original_is_in_the_largest_photo():
    faces = build_faces([b"same", b"other", b"same"], width=pl.Series([112, 112, 200]))
    assert find_exact_originals(compute_copy_attributes(faces, "0")).tolist() == [2, 1, 2]
