"""A video as a container whose members are its sampled frames, encoded as JPEG on demand."""

import hashlib
import io
import struct
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, suppress
from itertools import dropwhile
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, BinaryIO, NamedTuple, Self

from face_assets.sources.base import DeclaredPhoto
from face_assets.sources.containers.base import Container, DamagedContainerError, Member
from face_assets.sources.video.decoding import NotAVideoError, open_video
from face_assets.sources.video.rendering import Geometry, read_geometry, render_frame
from face_assets.sources.video.sampling import SAMPLE_MILLISECONDS, sample_frames, starts_interval

if TYPE_CHECKING:
    from av import VideoFrame

ADDRESS_FORMAT = struct.Struct(">QQIII32s")  # big-endian, so that addresses sort by time
MAX_CACHED_PIXELS = 2**27  # 200 MB of decoded frames
SEEK_MARGIN_MILLISECONDS = 2000  # for formats without an index, in which a seek may land late
PIXELS_PER_JPEG_BYTE = 4

type ShownFrame = tuple["VideoFrame", Geometry]


class FrameAddress(NamedTuple):
    milliseconds: int
    keyframe_milliseconds: int  # 0 if the video can only be decoded from its start
    shot: int
    width: int
    height: int
    digest: bytes

    @classmethod
    def parse_locator(cls, path: bytes) -> Self:
        """`path` is an address, or a listing's locator, which ends with one."""
        return cls(*ADDRESS_FORMAT.unpack(path[-ADDRESS_FORMAT.size :]))


def is_frame_locator(path: bytes) -> bool:
    """A stored file may have a name like a frame's, but no null byte in its locator."""
    return path[: -ADDRESS_FORMAT.size].endswith(b"\0")


class VideoContainer(Container):
    """Listing decodes the video once, and reading the members in about their order once more."""

    suffixes = (
        *(".mp4", ".m4v", ".mov", ".3gp", ".3g2", ".mkv", ".webm", ".avi", ".wmv", ".asf"),
        *(".mts", ".m2ts", ".ts", ".mpg", ".mpeg", ".vob", ".flv", ".ogv", ".mxf", ".dv"),
    )
    separator = "#"

    def __init__(
        self,
        open_file: Callable[[], AbstractContextManager[BinaryIO]],
        cache_directory: Path | None = None,
    ) -> None:
        super().__init__(open_file, cache_directory)
        self._lock = Lock()
        self._frames: Generator[tuple[int, ShownFrame]] | None = None
        self._position = -1  # the time of the last frame taken from `_frames`
        self._passed_frames: dict[int, ShownFrame] = {}  # which another thread may be about to read

    def list_members(self) -> Iterator[Member]:
        try:
            with self.open_file() as file, open_video(file) as decoder:
                samples = [
                    (milliseconds, keyframe, shot, read_geometry(frame, decoder.stream))
                    for (milliseconds, frame), keyframe, shot in sample_frames(
                        decoder.decode_frames()
                    )
                ]
                damage = decoder.describe_damage()
        except NotAVideoError:
            return
        for milliseconds, keyframe, shot, geometry in samples:
            description = repr((decoder.packet_hash.hexdigest(), milliseconds, *geometry))
            address = ADDRESS_FORMAT.pack(
                milliseconds,
                keyframe if decoder.has_regular_timestamps else 0,
                shot,
                geometry.width,
                geometry.height,
                hashlib.sha256(description.encode()).digest(),
            )
            byte_count = geometry.width * geometry.height // PIXELS_PER_JPEG_BYTE
            yield Member(f"t={milliseconds / 1000:.3f}", address, byte_count)
        if damage or not samples:
            raise DamagedContainerError(damage or "the video has no frame that can be decoded")

    @staticmethod
    def get_declared_photo(address: bytes) -> DeclaredPhoto:
        frame = FrameAddress.parse_locator(address)
        return DeclaredPhoto(frame.digest.hex(), frame.width, frame.height)

    def open_member(self, address: bytes) -> BinaryIO:
        target = FrameAddress.parse_locator(address)
        with self._lock:
            passed_frame = self._passed_frames.pop(target.milliseconds, None)
            frame, geometry = passed_frame or self._find_frame(target)
        if (geometry.width, geometry.height) != (target.width, target.height):
            raise OSError("the video changed since it was scanned")
        return io.BytesIO(render_frame(frame, geometry))

    def _find_frame(self, target: FrameAddress) -> ShownFrame:
        """Continue decoding unless a seek is shorter. If a seek lands late, start earlier."""
        keyframe = target.keyframe_milliseconds
        is_ahead = keyframe - SEEK_MARGIN_MILLISECONDS <= self._position < target.milliseconds
        if is_ahead and (frame := self._advance_to(target.milliseconds)):
            return frame
        for start in dict.fromkeys((keyframe, max(keyframe - SEEK_MARGIN_MILLISECONDS, 0), 0)):
            self._frames = _decode_from(self.open_file, start)
            self._position = -1
            with suppress(DamagedContainerError):
                if frame := self._advance_to(target.milliseconds):
                    return frame
        raise OSError(f"the video no longer has a frame at {target.milliseconds / 1000:.3f} s")

    def _advance_to(self, target_milliseconds: int) -> ShownFrame | None:
        for milliseconds, (frame, geometry) in self._frames or ():
            is_candidate = starts_interval(milliseconds, self._position, SAMPLE_MILLISECONDS)
            self._position = milliseconds
            if milliseconds >= target_milliseconds:
                return (frame, geometry) if milliseconds == target_milliseconds else None
            if is_candidate:
                self._passed_frames[milliseconds] = frame, geometry
                while len(self._passed_frames) * frame.width * frame.height > MAX_CACHED_PIXELS:
                    del self._passed_frames[next(iter(self._passed_frames))]
        return None


def _decode_from(
    open_file: Callable[[], AbstractContextManager[BinaryIO]], start_milliseconds: int
) -> Generator[tuple[int, ShownFrame]]:
    """The file stays open until the generator is exhausted or released."""
    with open_file() as file, open_video(file) as decoder:
        frames = decoder.decode_frames()
        if start_milliseconds:
            decoder.seek_keyframe(start_milliseconds)
            frames = dropwhile(lambda each: not each.frame.key_frame, frames)
        for milliseconds, frame in frames:
            yield milliseconds, (frame, read_geometry(frame, decoder.stream))
