import io
import warnings

import cv2
from PIL import Image

from face_assets.extraction.decoding.photos import open_photo
from face_assets.extraction.library_settings import limit_opencv_threads


def test_decoding_overrides_and_restores_pillow_settings(monkeypatch):
    file = io.BytesIO()
    Image.new("RGB", (100, 100)).save(file, "PNG")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    expected_filters = list(warnings.filters)

    assert open_photo(file.getvalue()).decode_pixels().shape == (100, 100, 3)

    assert Image.MAX_IMAGE_PIXELS == 10
    assert warnings.filters == expected_filters


def test_opencv_threads_are_restored_by_the_last_of_overlapping_blocks():
    original_thread_count = cv2.getNumThreads()
    cv2.setNumThreads(3)
    first_block = limit_opencv_threads()
    first_block.__enter__()
    with limit_opencv_threads():
        first_block.__exit__(None, None, None)
        assert cv2.getNumThreads() == 1
    assert cv2.getNumThreads() == 3
    cv2.setNumThreads(original_thread_count)
