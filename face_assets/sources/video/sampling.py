"""Choosing the frames of a video to search for faces, and dividing them into shots."""

from collections import deque
from collections.abc import Iterable, Iterator
from statistics import fmean
from typing import NamedTuple

import numpy as np

from face_assets.sources.video.decoding import TimedFrame
from face_assets.utils.arrays import IntArray

SAMPLE_MILLISECONDS = 500  # the first frame of each such interval is a candidate
COMPARISON_MILLISECONDS = 125  # between the thumbnails that are compared to find cuts
THUMBNAIL_SIDE = 64

# Differences between thumbnails, in gray levels.
MIN_CUT_DIFFERENCE = 10  # a mean
CUT_TO_MOTION_RATIO = 2.5  # a cut also exceeds the recent mean difference by this factor
MOTION_HISTORY_LENGTH = 4
MAX_STATIC_DIFFERENCE = 3  # in every pixel: only compression noise has changed


class Sample(NamedTuple):
    timed_frame: TimedFrame
    keyframe_milliseconds: int  # decoding can start here
    shot: int


def sample_frames(frames: Iterable[TimedFrame]) -> Iterator[Sample]:
    """Yield the first frame of each interval, unless it looks the same as the last sample."""
    from av.video.reformatter import Interpolation, VideoReformatter

    reformatter = VideoReformatter()
    # Every machine must choose the same frames, or a forgotten person would return in others.
    interpolation = Interpolation.AREA | Interpolation.BITEXACT | Interpolation.ACCURATE_RND
    cut_detector = _CutDetector()
    sampled_thumbnail = None
    previous_milliseconds = -1
    keyframe_milliseconds = 0
    for timed_frame in frames:
        milliseconds, frame = timed_frame
        if frame.key_frame:
            keyframe_milliseconds = milliseconds
        is_compared = starts_interval(milliseconds, previous_milliseconds, COMPARISON_MILLISECONDS)
        is_candidate = starts_interval(milliseconds, previous_milliseconds, SAMPLE_MILLISECONDS)
        previous_milliseconds = milliseconds
        if not is_compared:
            continue
        small_frame = reformatter.reformat(
            frame, THUMBNAIL_SIDE, THUMBNAIL_SIDE, "gray", interpolation=interpolation, threads=1
        )
        thumbnail = small_frame.to_ndarray().astype(np.int16)
        cut_detector.add_thumbnail(thumbnail)
        if is_candidate and not _is_static(thumbnail, sampled_thumbnail):
            sampled_thumbnail = thumbnail
            yield Sample(timed_frame, keyframe_milliseconds, cut_detector.cut_count)


def starts_interval(milliseconds: int, previous_milliseconds: int, interval: int) -> bool:
    return milliseconds // interval != previous_milliseconds // interval


def _is_static(thumbnail: IntArray, previous: IntArray | None) -> bool:
    return previous is not None and int(abs(thumbnail - previous).max()) <= MAX_STATIC_DIFFERENCE


class _CutDetector:
    """A cut is a sudden change. A moving camera changes every frame, and raises the threshold."""

    def __init__(self) -> None:
        self.cut_count = 0
        self._previous: IntArray | None = None
        self._differences = deque[float](maxlen=MOTION_HISTORY_LENGTH)

    def add_thumbnail(self, thumbnail: IntArray) -> None:
        if self._previous is not None:
            difference = float(abs(thumbnail - self._previous).mean())
            motion = fmean(self._differences or [0])
            self.cut_count += difference > max(MIN_CUT_DIFFERENCE, CUT_TO_MOTION_RATIO * motion)
            self._differences.append(difference)
        self._previous = thumbnail
