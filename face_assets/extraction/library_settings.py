"""Process-wide settings of Pillow and OpenCV, which apply only while a block needs them."""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress

import cv2
from PIL import Image

# malloc would keep smaller blocks after they are freed, in each thread's own arena.
PILLOW_BLOCK_BYTES = 2**26

ContextFactory = Callable[[], AbstractContextManager[None]]


def _share_between_threads(create_context: ContextFactory) -> ContextFactory:
    """Count references: the first block enters the context, and the last one exits it."""
    lock = threading.Lock()
    stack = ExitStack()
    reference_count = 0

    @contextmanager
    def hold_context() -> Iterator[None]:
        nonlocal reference_count
        with lock:
            if reference_count == 0:
                stack.enter_context(create_context())
            reference_count += 1
        try:
            yield
        finally:
            with lock:
                reference_count -= 1
                if reference_count == 0:
                    stack.close()

    return hold_context


@_share_between_threads
@contextmanager
def limit_opencv_threads() -> Iterator[None]:
    """Disable OpenCV's thread pool, because the caller's threads already use every core."""
    thread_count = cv2.getNumThreads()
    cv2.setNumThreads(0)
    try:
        yield
    finally:
        cv2.setNumThreads(thread_count)


@_share_between_threads
@contextmanager
def override_pillow_settings() -> Iterator[None]:
    """Lift Pillow's pixel limit, for `Photo` has its own, and ignore warnings about metadata."""
    max_pixels = Image.MAX_IMAGE_PIXELS
    block_bytes = Image.core.get_block_size()  # type: ignore[attr-defined]
    original_filters = list(warnings.filters)
    Image.MAX_IMAGE_PIXELS = None
    Image.core.set_block_size(PILLOW_BLOCK_BYTES)  # type: ignore[attr-defined]
    # catch_warnings would discard the filters that other threads add during the block.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    pillow_filter = warnings.filters[0]
    try:
        yield
    finally:
        Image.MAX_IMAGE_PIXELS = max_pixels
        Image.core.set_block_size(block_bytes)  # type: ignore[attr-defined]
        if pillow_filter not in original_filters:
            with suppress(ValueError):
                warnings.filters.remove(pillow_filter)  # type: ignore[attr-defined]
