import io
import random
import sys
from fractions import Fraction

import av
import numpy as np
import pytest
from av.video.reformatter import ColorPrimaries, ColorTrc
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from polars import col

from face_assets.sources.containers.base import DamagedContainerError
from face_assets.sources.factory import open_source
from face_assets.sources.video import decoding
from face_assets.sources.video.container import FrameAddress, VideoContainer
from face_assets.sources.video.rendering import Geometry, render_frame
from face_assets_tests.support.videos import film_people, write_video


def open_container(path):
    return VideoContainer(lambda: path.open("rb"))


def read_frame(container, member):
    return Image.open(container.open_member(member.address))


def measure_difference(image, expected):
    return np.abs(np.subtract(image, expected, dtype=float)).mean()


def build_counter_frames(count):
    """The position of a white bar tells each frame's index."""
    images = [Image.new("RGB", (320, 32)) for _ in range(count)]
    for index, image in enumerate(images):
        image.paste("white", (0, 0, index + 1, 32))
    return images


def read_counter(image):
    return round((np.asarray(image.convert("L")) > 128).mean(0).sum()) - 1


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.mp4", "libx264"),
        ("a.mkv", "libx264"),
        ("a.ts", "libx264"),
        ("a.avi", "libx264"),
        ("a.avi", "mpeg4"),
        ("a.mpg", "mpeg2video"),
        ("a.wmv", "wmv2"),
        ("a.flv", "flv"),
    ],
)
def test_a_member_is_the_frame_at_its_time_in_any_reading_order(tmp_path, name, codec):
    path = write_video(tmp_path / name, build_counter_frames(250), 25, codec)
    members = list(open_container(path).list_members())
    assert len(members) in (20, 21)
    container = open_container(path)
    counters = {member: read_counter(read_frame(container, member)) for member in members}
    for member in random.Random(0).sample(members, len(members)):
        assert read_counter(read_frame(open_container(path), member)) == counters[member]
        assert read_counter(read_frame(container, member)) == counters[member]
        tolerance = 8 if (name, codec) == ("a.avi", "libx264") else 0.1  # it stores no such times
        assert counters[member] == pytest.approx(float(member.name[2:]) * 25, abs=tolerance)


def test_joined_recordings_whose_timestamps_restart_give_the_frames_of_both(tmp_path):
    images = build_counter_frames(100)
    parts = [
        write_video(tmp_path / "a.ts", part).read_bytes() for part in (images[:50], images[50:])
    ]
    (tmp_path / "a.ts").write_bytes(b"".join(parts))
    container = open_container(tmp_path / "a.ts")
    members = open_source(tmp_path).list_files().filter(col("problem").is_null())
    addresses = [path.partition(b"\0")[2] for path in members["path"]]
    counters = [read_counter(Image.open(container.open_member(each))) for each in addresses[::-1]]
    assert len(counters) >= 19
    assert counters == sorted(set(counters), reverse=True)


def test_frames_read_slightly_out_of_order_are_decoded_once(tmp_path, monkeypatch):
    def use_one_keyframe(stream):
        stream.cctx.gop_size = 1000

    path = write_video(
        tmp_path / "a.mp4", build_counter_frames(300), 10, "libx264", use_one_keyframe
    )
    container = open_container(path)
    members = list(container.list_members())
    packets = []
    decode_packet = decoding.VideoDecoder._decode_packet
    monkeypatch.setattr(
        decoding.VideoDecoder,
        "_decode_packet",
        lambda self, packet: packets.append(packet) or decode_packet(self, packet),
    )
    for start in range(0, len(members), 10):
        for member in reversed(members[start : start + 10]):
            container.open_member(member.address)
    assert len(packets) <= 301


@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
@pytest.mark.parametrize("is_mirrored", [False, True])
def test_frames_are_shown_as_the_display_matrix_says(tmp_path, degrees, is_mirrored):
    stored = film_people([1], [1], 1)[0]
    path = write_video(
        tmp_path / "a.mov",
        [stored],
        configure_stream=lambda stream: stream.set_display_rotation(degrees, hflip=is_mirrored),
    )
    expected = stored.rotate(degrees, expand=True)
    expected = ImageOps.mirror(expected) if is_mirrored else expected
    container = open_container(path)
    [member] = container.list_members()
    assert container.get_declared_photo(member.address)[1:] == expected.size
    assert measure_difference(read_frame(container, member), expected) < 3


def test_anamorphic_pixels_become_square(tmp_path):
    def set_aspect_ratio(stream):
        stream.cctx.sample_aspect_ratio = Fraction(2)

    expected = film_people([1], [1], 1)[0]
    path = write_video(
        tmp_path / "a.mp4", [expected.reduce((2, 1))], 10, "libx264", set_aspect_ratio
    )
    container = open_container(path)
    assert measure_difference(read_frame(container, *container.list_members()), expected) < 3


def test_cuts_start_shots_and_a_static_scene_gives_one_frame(tmp_path):
    moving = film_people([1], [1, 2])
    static = film_people([2], [1], 1, "white") * 30
    container = open_container(write_video(tmp_path / "a.mp4", [*moving, *static, *moving]))
    shots = [FrameAddress.parse_locator(each.address).shot for each in container.list_members()]
    assert shots == [0] * 4 + [1] + [2] * 4


@pytest.mark.parametrize(("name", "options"), [("a.mp4", {"movflags": "faststart"}), ("a.mkv", {})])
def test_a_truncated_video_keeps_its_frames_and_has_a_row_for_the_rest(tmp_path, name, options):
    path = write_video(tmp_path / name, film_people([1], range(1, 9)), **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    source = open_source(tmp_path)
    rest, *frames = source.list_files().iter_rows(named=True)
    assert rest["source"] == name
    assert "truncated" in rest["problem"]
    assert 4 <= len(frames) < 16
    assert all(source.read_file(frame["path"]) for frame in frames)


@pytest.mark.parametrize(
    "playlist",
    [
        "ffconcat version 1.0\nfile other.ts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\nother.ts\n#EXT-X-ENDLIST\n",
    ],
)
def test_a_playlist_does_not_open_the_file_that_it_names(tmp_path, monkeypatch, playlist):
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "other.ts", build_counter_frames(20))
    path = tmp_path / "list.m3u8"
    path.write_text(playlist)
    with av.open(str(path)) as unrestricted:
        assert next(unrestricted.decode(video=0))
    assert not list(open_container(path).list_members())


def test_a_video_is_listed_once_pyav_is_installed(tmp_path, monkeypatch):
    write_video(tmp_path / "a.mp4", build_counter_frames(1))
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "av", None)
        listing = open_source(tmp_path).list_files()
    assert 'pip install ".[video]"' in listing["problem"].item()
    assert open_source(tmp_path).list_files(listing)["source"].to_list() == ["a.mp4#t=0.000"]


@pytest.fixture(scope="module")
def encoded_video(tmp_path_factory):
    path = tmp_path_factory.mktemp("video") / "a.mp4"
    return write_video(path, build_counter_frames(30), movflags="faststart").read_bytes()


@given(st.lists(st.tuples(st.floats(0, 1, exclude_max=True), st.integers(0, 255)), max_size=8))
def test_every_member_of_a_damaged_video_can_be_read(encoded_video, changes):
    content = bytearray(encoded_video)
    for fraction, value in changes:
        content[int(fraction * len(content))] = value
    container = VideoContainer(lambda: io.BytesIO(content))
    members = []
    try:
        members.extend(container.list_members())
    except DamagedContainerError:
        assert content != encoded_video
    for member in members:
        assert (
            read_frame(container, member).size == container.get_declared_photo(member.address)[1:]
        )


@pytest.mark.parametrize("transfer", [ColorTrc.ARIB_STD_B67, ColorTrc.SMPTE2084])
def test_hdr_frames_are_converted_to_standard_range(transfer):
    expected = film_people([1], [1], 1)[0]
    frame = av.VideoFrame.from_image(expected)
    frame.color_trc, frame.color_primaries = ColorTrc.BT709, ColorPrimaries.BT709
    frame = frame.reformat(
        format="yuv420p10le",
        dst_colorspace="bt2020",
        dst_color_trc=transfer,
        dst_color_primaries=ColorPrimaries.BT2020,
    )
    image = Image.open(io.BytesIO(render_frame(frame, Geometry(*expected.size, False, 1, 1))))
    assert measure_difference(image, expected) < measure_difference(frame.to_image(), expected) / 2


def test_an_interlaced_frame_shows_one_field(tmp_path):
    def interlace(stream):
        stream.cctx.options = {"flags": "+ildct+ilme", "crf": "10"}

    expected = film_people([1], [1], 1)[0]
    pixels = np.array(expected)
    pixels[1::2] = np.roll(pixels[1::2], 30, axis=1)
    path = write_video(tmp_path / "a.mts", [Image.fromarray(pixels)] * 3, 25, "libx264", interlace)
    container = open_container(path)
    assert measure_difference(read_frame(container, *container.list_members()), expected) < 4
