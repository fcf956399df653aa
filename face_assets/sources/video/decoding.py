"""Decoding the frames of one video file, and of nothing that the file refers to."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, BinaryIO, NamedTuple, cast

from face_assets.sources.containers.base import DamagedContainerError
from face_assets.utils.extras import import_extra
from face_assets.utils.threads import get_core_count

if TYPE_CHECKING:
    from av import Packet, VideoFrame, VideoStream
    from av.container import InputContainer

# FFmpeg selects a demuxer by content, and those of playlists (hls, dash, concat) open other files.
OPEN_OPTIONS = {
    "format_whitelist": "mov,matroska,avi,mpegts,mpeg,asf,flv,ogg,mxf,dv",
    "protocol_whitelist": "none",
}
# A file that starts so is a video, even if it cannot be opened: MP4, QuickTime, Matroska and AVI.
SIGNATURES = ((4, b"ftyp"), (4, b"wide"), (4, b"mdat"), (0, b"\x1aE\xdf\xa3"), (8, b"AVI "))
SIGNATURE_BYTES = 12
MAX_FRAME_PIXELS = 2**26  # twice 8K
MAX_DECODER_THREADS = 8  # each holds its own frames
MIN_SKIPPING_RATE = 20  # frames/s. From here on, frames that no other refers to are not decoded
DEFAULT_FRAME_MILLISECONDS = 40  # for a frame without a usable timestamp
MAX_REORDER_MILLISECONDS = 1000  # AVI has timestamps in decoding order. A longer step is a restart
MAX_DURATION_ERROR_SECONDS = 1.0


class NotAVideoError(DamagedContainerError):
    """The file has no video stream in a supported format."""


class TimedFrame(NamedTuple):
    milliseconds: int  # since the start of the stream. Strictly increasing
    frame: "VideoFrame"


class VideoDecoder:
    """Decodes a stream once. The attributes describe what `decode_frames` has read so far.

    Attributes:
        packet_hash: Of the compressed stream, so it depends on no decoder and no metadata.
        has_regular_timestamps: Whether every frame had a timestamp after the previous frame's.
    """

    def __init__(self, container: "InputContainer", stream: "VideoStream") -> None:
        self._container = container
        self.stream = stream
        self.packet_hash = hashlib.sha256()
        self.has_regular_timestamps = True
        self._error_count = 0
        self._end_seconds = 0.0
        self._start_pts = stream.start_time or 0
        self._tick_milliseconds = 1000 * (stream.time_base or 1)
        codec = stream.cctx
        codec.options = {"max_pixels": str(MAX_FRAME_PIXELS)}
        codec.thread_type = "AUTO"
        codec.thread_count = min(get_core_count(), MAX_DECODER_THREADS)
        if (stream.average_rate or 0) >= MIN_SKIPPING_RATE:
            codec.skip_frame = "NONREF"

    def seek_keyframe(self, milliseconds: int) -> None:
        """Go to a keyframe at or before this time. Some formats only get near it."""
        offset = self._start_pts + int((milliseconds + 1) / self._tick_milliseconds)
        self._container.seek(offset, stream=self.stream)

    def decode_frames(self) -> Iterator[TimedFrame]:
        """Yield the undamaged frames. A timestamp that goes back continues from the last one."""
        previous_milliseconds = -1
        shift = 0
        for frame in self._decode_packets():
            milliseconds = previous_milliseconds
            if frame.pts is not None:
                milliseconds = shift + int((frame.pts - self._start_pts) * self._tick_milliseconds)
            if milliseconds <= previous_milliseconds:
                self.has_regular_timestamps = False
                is_reordered = 0 < previous_milliseconds - milliseconds < MAX_REORDER_MILLISECONDS
                step = 1 if is_reordered else DEFAULT_FRAME_MILLISECONDS
                if not is_reordered:
                    shift += previous_milliseconds + step - milliseconds
                milliseconds = previous_milliseconds + step
            previous_milliseconds = milliseconds
            if frame.is_corrupt:
                self._error_count += 1
            else:
                yield TimedFrame(milliseconds, frame)

    def describe_damage(self) -> str | None:
        """Return what was wrong with the video, once all of it has been decoded."""
        container = self._container
        declared_seconds = (container.duration or 0) / 1e6
        read_seconds = self._end_seconds - (container.start_time or 0) / 1e6
        is_declared = container.duration_estimation_method == "stream"
        if is_declared and read_seconds < declared_seconds - MAX_DURATION_ERROR_SECONDS:
            return f"the video is truncated after {read_seconds:.1f} of {declared_seconds:.1f} s"
        if self._error_count:
            return f"parts of the video cannot be decoded ({self._error_count:,} errors)"
        return None

    def _decode_packets(self) -> Iterator["VideoFrame"]:
        import av

        try:
            for packet in self._container.demux():
                if packet.pts is not None and packet.time_base:
                    end_seconds = float((packet.pts + (packet.duration or 0)) * packet.time_base)
                    self._end_seconds = max(self._end_seconds, end_seconds)
                if packet.size and packet.stream_index == self.stream.index:
                    self.packet_hash.update(memoryview(packet))
                    yield from self._decode_packet(cast("Packet[VideoStream]", packet))
        except av.FFmpegError:
            self._error_count += 1
        yield from self._decode_packet(None)  # the frames that the decoder holds back

    def _decode_packet(self, packet: "Packet[VideoStream] | None") -> list["VideoFrame"]:
        import av

        try:
            return self.stream.decode(packet)
        except av.FFmpegError:
            self._error_count += 1
            return []


@contextmanager
def open_video(file: BinaryIO) -> Iterator[VideoDecoder]:
    """Open the largest video stream that is not cover art.

    Raises:
        SetupError: PyAV is not installed.
        DamagedContainerError: The file cannot be opened, or is no video (`NotAVideoError`).
    """
    av = import_extra("av", "video")
    header = file.read(SIGNATURE_BYTES)
    file.seek(0)
    try:
        container = av.open(file, "r", container_options=OPEN_OPTIONS)
    except av.FFmpegError as error:
        if any(header.startswith(signature, offset) for offset, signature in SIGNATURES):
            raise DamagedContainerError(f"the video cannot be opened: {error.strerror}") from error
        raise NotAVideoError("not in a supported video format") from error
    with container:
        cover_art = av.stream.Disposition.attached_pic
        streams = [each for each in container.streams.video if not each.disposition & cover_art]
        if not streams:
            raise NotAVideoError("no video stream")
        streams = [each for each in streams if each.cctx]
        if not streams:
            raise DamagedContainerError("the video's codec is not supported")
        stream = max(streams, key=lambda each: each.cctx.width * each.cctx.height)
        try:
            yield VideoDecoder(container, stream)
        except av.FFmpegError as error:
            raise DamagedContainerError(f"the video is damaged: {error.strerror}") from error
