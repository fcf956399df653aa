import io
import pickle
import random
import sys
import traceback

import fsspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from face_assets.errors import InputError, SetupError
from face_assets.sources.factory import open_source
from face_assets.sources.remote import prefetching
from face_assets.sources.remote.object_stream import ObjectStream
from face_assets.utils.locations import parse_location
from face_assets_tests.support.containers import (
    ARCHIVE_SUFFIXES,
    read_source,
    write_archive,
    write_image_parquet,
)
from face_assets_tests.support.s3 import ACCESS_KEY
from face_assets_tests.support.servers import wait_until

FILES = {f"p{index % 2}/{index} é.jpg": random.Random(index).randbytes(900) for index in range(7)}


@pytest.fixture
def bucket(s3_bucket):
    for name, content in FILES.items():
        s3_bucket.write_object(f"photos/{name}", content)
    s3_bucket.write_object("photos-other/1.jpg", b"1")
    return s3_bucket


def count_downloads(bucket):
    return sum(method == "GET" and key != "" for method, key, _ in bucket.requests)


def test_paged_listing_and_one_request_a_photo(bucket):
    bucket.page_size = 2
    bucket.write_object("photos/p0/", b"")
    source = open_source(f"{bucket.url}/photos")
    assert read_source(source) == (FILES, {})
    assert sum("continuation-token" in query for _, _, query in bucket.requests) == 3
    assert sum(key != "" for _, key, _ in bucket.requests) == len(FILES)
    assert pickle.loads(pickle.dumps(source)).is_available()

    bucket.write_object("photos/empty.jpg", b"")
    assert source.read_file(b"empty.jpg") == b""


def test_etag_detects_a_change_of_equal_size(bucket):
    source = open_source(f"{bucket.url}/photos")
    before = source.list_files()
    bucket.write_object("photos/p0/0 é.jpg", bytes(900))
    changed_files = source.list_files().join(before, ["path", "size", "changed"], "anti")
    assert changed_files["source"].to_list() == ["p0/0 é.jpg"]


@pytest.mark.parametrize("suffix", [*ARCHIVE_SUFFIXES, ".parquet"])
def test_containers_are_read_in_place_and_listed_once(bucket, tmp_path, suffix):
    write_container = write_image_parquet if suffix == ".parquet" else write_archive
    bucket.write_object(
        f"x/a{suffix}", write_container(tmp_path / f"a{suffix}", FILES).read_bytes()
    )
    assert read_source(open_source(f"{bucket.url}/x/a{suffix}")) == (FILES, {})
    listing = open_source(f"{bucket.url}/x").list_files()
    assert set(listing["source"]) == {f"a{suffix}/{name}" for name in FILES}
    bucket.requests.clear()
    assert open_source(f"{bucket.url}/x").list_files(listing).equals(listing)
    assert count_downloads(bucket) == 0


def test_dropped_connections_are_retried(bucket):
    bucket.disconnect_counts = {"": 1, "photos/p1/1 é.jpg": 2}
    assert read_source(open_source(f"{bucket.url}/photos")) == (FILES, {})
    assert not any(bucket.disconnect_counts.values())


def test_missing_permissions_are_named_without_credentials(bucket):
    source = open_source(f"{bucket.url}/photos")
    bucket.denied_keys = {"photos/p1/1 é.jpg"}
    contents, problems = read_source(source)
    assert len(contents) == len(FILES) - 1 and "Permission denied" in problems["p1/1 é.jpg"]
    bucket.denied_keys = {""}
    with pytest.raises(InputError, match="photos: Permission denied") as raised:
        source.list_files()
    bucket.denied_keys = {"", "photos"}
    with pytest.raises(InputError, match="cannot be reached"):
        source.check_available()
    assert ACCESS_KEY not in str(problems) + "".join(traceback.format_exception(raised.value))


def test_prefetching_is_bounded_and_downloads_each_file_once(bucket, monkeypatch):
    monkeypatch.setattr(prefetching, "MAX_PREFETCHED_FILES", 3)
    source = open_source(f"{bucket.url}/photos")
    paths = source.list_files()["path"].to_list()
    with source.prefetch_files(paths):
        wait_until(lambda: count_downloads(bucket) == 3, timeout_seconds=20)
        assert {path.decode(): source.read_file(path) for path in paths[::-1]} == FILES
    assert count_downloads(bucket) == len(FILES)


def test_other_file_systems_and_missing_packages(monkeypatch):
    fsspec.filesystem("memory").pipe({f"/photos/{name}": FILES[name] for name in FILES})
    assert read_source(open_source("memory://photos")) == (FILES, {})
    with pytest.raises(InputError, match="unknown scheme"):
        open_source("nonsense://photos").list_files()
    monkeypatch.setitem(sys.modules, "s3fs", None)
    with pytest.raises(SetupError, match=r"pip install .*\[s3\]"):
        open_source("s3://bucket").list_files()


@pytest.mark.parametrize(
    "url",
    [
        "s3://KEY:SEC/RET@bucket/x",
        "https://SECRET@localhost/a.zip",
        "https://localhost/a.zip?X-Amz-Signature=SECRET",
        "simplecache::ftp://user:SECRET@localhost/x",
    ],
)
def test_url_with_credentials_is_refused_without_repeating_them(url):
    with pytest.raises(InputError, match="credentials") as raised:
        parse_location(url)
    assert "SEC" not in str(raised.value)


def test_parse_location(tmp_path):
    assert parse_location("S3://bucket/a@b/") == "s3://bucket/a@b"
    assert parse_location("http://localhost:80/a@b.zip") == "http://localhost:80/a@b.zip"
    assert parse_location(f"{tmp_path.as_uri()}/a%20b") == parse_location("a b", tmp_path)


@given(st.lists(st.tuples(st.integers(0, 310_000), st.integers(-1, 150_000))))
def test_object_stream_reads_like_a_file(reads):
    content = random.Random(0).randbytes(300_000)
    stream = ObjectStream(lambda start, end: content[start:end], lambda: len(content))
    file = io.BytesIO(content)
    for offset, size in reads:
        assert stream.seek(offset) == file.seek(offset)
        assert (stream.read(size), stream.read(9)) == (file.read(size), file.read(9))
