import gzip
import io
import json
import os
import pickle
import random
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import pytest
import webdataset
from hypothesis import given
from hypothesis import strategies as st

from face_assets.schemas import DropReason
from face_assets.sources.containers.tar_archive import TarArchive
from face_assets.sources.directory import DirectorySource
from face_assets.sources.factory import open_source
from face_assets.sources.problems import NESTED_PROBLEM, SIDECAR_PROBLEM, get_drop_reason
from face_assets.sources.system_files import SKIPPED_PROBLEM
from face_assets_tests.support.containers import (
    ARCHIVE_SUFFIXES,
    read_source,
    write_archive,
    write_image_parquet,
)

each_archive_format = pytest.mark.parametrize("suffix", ARCHIVE_SUFFIXES)


def generate_files(file_count, size):
    generator = random.Random(0)
    names = [f"p{index % 7}/{index}.jpg" for index in range(file_count)]
    return {name: generator.randbytes(size) for name in names}


class CountingFile(io.FileIO):
    read_byte_count = 0

    def read(self, size=-1):
        data = super().read(size)
        CountingFile.read_byte_count += len(data)
        return data


@pytest.fixture
def counted_reads(monkeypatch):
    monkeypatch.setattr(CountingFile, "read_byte_count", 0)
    monkeypatch.setattr(
        DirectorySource, "open_file", lambda self, path: CountingFile(self._get_local_path(path))
    )
    return CountingFile


@each_archive_format
def test_archive_is_listed_like_its_unpacked_directory(tmp_path, suffix):
    files = generate_files(20, 700) | {"José/王" + "x" * 120 + ".jpg": b"long", "empty": b""}
    path = write_archive(tmp_path / f"a{suffix}", files)
    contents, problems = read_source(open_source(path))
    assert contents == files and not problems
    assert list(contents) == sorted(files, key=str.encode)
    nested_contents, _ = read_source(open_source(tmp_path))
    assert nested_contents == {f"a{suffix}/{name}": content for name, content in files.items()}


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_zip_compression_methods(tmp_path, method):
    files = generate_files(3, 5000)
    assert read_source(open_source(write_archive(tmp_path / "A.zip", files, method))) == (files, {})


@each_archive_format
def test_names_are_relative_and_distinct(tmp_path, suffix):
    files = {"./a/1.jpg": b"1", "/a/1.jpg": b"2", "../a//1.jpg": b"3", "__MACOSX/a/._1.jpg": b"4"}
    contents, problems = read_source(open_source(write_archive(tmp_path / f"a{suffix}", files)))
    assert contents == {"a/1.jpg": b"1", "a/1~2.jpg": b"2", "a/1~3.jpg": b"3"}
    assert problems == {"__MACOSX/a/._1.jpg": SKIPPED_PROBLEM}


def test_zip_names_from_macos_and_windows(tmp_path):
    path = write_archive(tmp_path / "a.zip", {"Jos##/1.jpg": b"1", "Ren%\\2.jpg": b"2"})
    content = path.read_bytes().replace(b"Jos##", "José".encode())
    path.write_bytes(content.replace(b"Ren%", "René".encode("cp437")))
    assert read_source(open_source(path)) == ({"José/1.jpg": b"1", "René/2.jpg": b"2"}, {})


def test_tar_links_resolve_only_within_the_archive(tmp_path):
    directory = tmp_path / "d"
    directory.mkdir()
    (directory / "a.jpg").write_bytes(b"photo")
    (tmp_path / "outside.jpg").write_bytes(b"other")
    os.link(directory / "a.jpg", directory / "hard.jpg")
    (directory / "0.jpg").symlink_to("a.jpg")
    (directory / "out.jpg").symlink_to(tmp_path / "outside.jpg")
    os.mkfifo(directory / "pipe")
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.add(directory, "./d")
    contents, problems = read_source(open_source(tmp_path / "a.tar"))
    assert contents == dict.fromkeys(["d/0.jpg", "d/a.jpg", "d/hard.jpg"], b"photo")
    assert set(problems) == {"d/out.jpg", "d/pipe"}


def test_format_is_recognized_by_content(tmp_path):
    write_archive(tmp_path / "a.tar.gz", {"1.jpg": b"1"}).rename(tmp_path / "a.tar")
    parts = [write_archive(tmp_path / "b.tar", {name: b"2"}).read_bytes() for name in "xy"]
    (tmp_path / "b.tar").write_bytes(b"".join(parts))
    other_files = {f"photo{suffix}": b"\xff\xd8" * 999 for suffix in (".zip", ".tgz", ".parquet")}
    for name, content in other_files.items():
        (tmp_path / name).write_bytes(content)
    members = {"a.tar/1.jpg": b"1", "b.tar/x": b"2", "b.tar/y": b"2"}
    assert read_source(open_source(tmp_path)) == (members | other_files, {})


def test_webdataset_labels(tmp_path):
    samples = {
        "0": {"cls": 7, "json": {"label": "ignored"}},
        "1": {"json": {"url": "x", "status": "success", "label": 3.0}, "txt": "a caption"},
        "2": {"json": {"identity": "Ada", "label": 1}},
        "3": {"json": b"{broken"},
        "4": {"cls": -1},
    }
    with webdataset.TarWriter(str(tmp_path / "00000.tar")) as writer:
        for key, sidecars in samples.items():
            writer.write({"__key__": key, "face.jpg" if key == "2" else "jpg": b"x"} | sidecars)
    write_archive(tmp_path / "b.zip", {"J.R.jpg": b"x", "J.R.json": json.dumps({"person": "JR"})})
    listing = open_source(tmp_path).list_files()
    assert listing.filter(source="00000.tar/0.cls")["problem"].item() == SIDECAR_PROBLEM
    assert "not valid JSON" in listing.filter(source="00000.tar/3.json")["problem"].item()
    photos = listing.filter(listing["problem"].is_null())
    assert photos["label"].to_list() == ["7", "3", "Ada", None, None, "JR"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_label_files_as_editors_save_them(tmp_path, encoding):
    files = {"1.CLS": " José\r\n".encode(encoding), "1.jpg": b"x"}
    listing = open_source(write_archive(tmp_path / "a.tar", files)).list_files()
    if encoding == "cp1252":
        assert "not UTF-8" in listing["problem"][0]
    else:
        assert listing["label"][1] == "José"


@each_archive_format
def test_rescan_reads_only_changed_archives(tmp_path, suffix, counted_reads):
    path = write_archive(tmp_path / f"a{suffix}", {"1.jpg": b"1", ".Trash/2.jpg": b"2"})
    listing = open_source(tmp_path).list_files()
    counted_reads.read_byte_count = 0
    assert open_source(tmp_path).list_files(listing.reverse()).equals(listing)
    assert counted_reads.read_byte_count == 0

    source = open_source(tmp_path, include_system_directories=True)
    assert source.list_files(listing)["problem"].is_null().all()
    write_archive(path, {"3.jpg": b"3"})
    assert open_source(tmp_path).list_files(listing)["source"].to_list() == [f"a{suffix}/3.jpg"]


def test_read_error_is_retried_by_the_next_scan(tmp_path):
    write_archive(tmp_path / "a.tar", {"1.jpg": b"1"})
    with patch.object(TarArchive, "scan_members", side_effect=OSError(5, "Input/output error")):
        listing = open_source(tmp_path).list_files()
    assert listing["source", "problem"].rows() == [("a.tar", "Input/output error")]
    assert open_source(tmp_path).list_files(listing)["source"].to_list() == ["a.tar/1.jpg"]


@each_archive_format
def test_truncated_archive_keeps_its_complete_members(tmp_path, suffix):
    files = generate_files(10, 50_000)
    path = write_archive(tmp_path / f"a{suffix}", files)
    os.truncate(path, 330_000)
    contents, problems = read_source(open_source(path))
    assert contents == dict(list(files.items())[:6])
    assert "truncated" in problems[path.name]


@pytest.mark.parametrize("is_zip64", [False, True])
@pytest.mark.parametrize("is_streamed", [False, True])
def test_truncated_zip_variants(tmp_path, is_zip64, is_streamed):
    files = {name: b"PK\x07\x08" + content for name, content in generate_files(4, 70_000).items()}
    with open(tmp_path / "a.zip", "wb") as file:
        target = type("Pipe", (), {"write": file.write, "flush": file.flush})()
        with zipfile.ZipFile(target if is_streamed else file, "w") as archive:
            for name, content in files.items():
                with archive.open(name, "w", force_zip64=is_zip64) as member:
                    member.write(content)
        file.truncate(250_000)
    assert read_source(open_source(tmp_path / "a.zip"))[0] == dict(list(files.items())[:3])


@pytest.mark.parametrize("suffix", [".zip", ".tar"])
def test_damaged_header_loses_only_its_member(tmp_path, suffix):
    files = generate_files(5, 2000)
    path = write_archive(tmp_path / f"a{suffix}", files)
    content = path.read_bytes()
    offset = content.index(b"p2/2.jpg") - (30 if suffix == ".zip" else 0)
    path.write_bytes(content[:offset] + b"\xff" * 8 + content[offset + 8 :])
    contents, problems = read_source(open_source(path))
    del files["p2/2.jpg"]
    assert contents == files and len(problems) == 1


def test_damaged_gzip_stream_keeps_the_members_before_the_damage(tmp_path):
    files = generate_files(50, 100_000)
    path = write_archive(tmp_path / "a.tar.gz", files)
    with path.open("r+b") as file:
        file.seek(4_000_000)
        file.write(b"\xff" * 200_000)
    contents, problems = read_source(open_source(path))
    assert dict(list(files.items())[:38]).items() <= contents.items()
    assert list(problems) == ["a.tar.gz"]


@pytest.mark.parametrize("suffix", [*ARCHIVE_SUFFIXES, ".parquet"])
@given(position=st.floats(0, 1), damage=st.binary(min_size=1, max_size=8), is_cut=st.booleans())
def test_any_damage_is_reported_without_an_exception(
    tmp_path_factory, suffix, position, damage, is_cut
):
    path = tmp_path_factory.getbasetemp() / f"damaged{suffix}"
    write_container = write_image_parquet if suffix == ".parquet" else write_archive
    content = write_container(path, generate_files(8, 40) | {"é.cls": b"1"}).read_bytes()
    offset = int(position * len(content))
    path.write_bytes(
        content[:offset] + damage + (b"" if is_cut else content[offset + len(damage) :])
    )
    contents, problems = read_source(open_source(path))
    assert len(contents) + len(problems) >= 9 or path.name in contents | problems


def test_encrypted_and_nested_members_name_their_cause(tmp_path):
    inner = write_archive(tmp_path / "inner.tar", {"1.jpg": b"1"}).read_bytes()
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("inner.tar", inner)
        archive.writestr("secret.jpg", b"1")
        archive.getinfo("secret.jpg").flag_bits |= 1
    _, problems = read_source(open_source(tmp_path / "a.zip"))
    assert problems["inner.tar"] == NESTED_PROBLEM and "encrypted" in problems["secret.jpg"]


def test_zip_limits_are_checked_before_decompression(tmp_path):
    declared_sizes = {"photo": 1, "huge": 2**40, "a": 2**27, "b": 2**27, "c": 2**27}
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name, size in declared_sizes.items():
            archive.writestr(name, b"1")
            archive.getinfo(name).file_size = size
    problems = dict(open_source(tmp_path / "a.zip").list_files()["source", "problem"].rows())
    reasons = {name: problem and get_drop_reason(problem) for name, problem in problems.items()}
    too_large = DropReason.TOO_LARGE
    assert reasons == {"photo": None, "huge": too_large, "a": None, "a.zip": too_large}


@pytest.mark.parametrize("entry_type", [tarfile.REGTYPE, tarfile.XHDTYPE, tarfile.GNUTYPE_LONGNAME])
def test_tar_bomb_is_refused_at_its_header(tmp_path, entry_type, counted_reads):
    photo, bomb = tarfile.TarInfo("1.jpg"), tarfile.TarInfo("bomb")
    bomb.size, bomb.type = 2**32, entry_type
    zeros = gzip.compress(bytes(2**22)) * 2**10
    (tmp_path / "a.tgz").write_bytes(gzip.compress(photo.tobuf() + bomb.tobuf()) + zeros)
    listing = open_source(tmp_path / "a.tgz").list_files()
    assert listing["source", "problem"].row(1) == ("1.jpg", None) and listing["problem"][0]
    assert counted_reads.read_byte_count < len(zeros) / 10


def test_gzip_index_is_shared_and_keeps_reading_linear(tmp_path, counted_reads):
    files = generate_files(480, 50_000)
    path = write_archive(tmp_path / "a.tar.gz", files)
    source = open_source(path, cache_directory=tmp_path / "cache")
    listing = source.list_files()
    counted_reads.read_byte_count = 0
    with ThreadPoolExecutor(4) as executor:
        contents = executor.map(source.read_file, listing["path"])
        assert dict(zip(listing["source"], contents, strict=True)) == files
    assert counted_reads.read_byte_count < 3.5 * path.stat().st_size  # the index, then the blocks

    last_name = list(files)[-1]
    last_path = listing.filter(source=last_name)["path"].item()
    counted_reads.read_byte_count = 0
    assert pickle.loads(pickle.dumps(source)).read_file(last_path) == files[last_name]
    assert counted_reads.read_byte_count < path.stat().st_size / 5

    [index_path] = (tmp_path / "cache").glob("*.gzidx")
    os.truncate(index_path, 1000)
    assert pickle.loads(pickle.dumps(source)).read_file(last_path) == files[last_name]
