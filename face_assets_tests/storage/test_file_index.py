import os
import time
from collections import Counter

import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from face_assets.schemas import FILE_INDEX
from face_assets.sources.factory import open_source
from face_assets.storage.file_index import (
    FileIndex,
    assign_shards,
    choose_shard_size,
    exclude_unsettled_files,
)
from face_assets_tests.support.containers import write_archive


def build_listing(paths):
    """Each path has its own size, so that no file is matched as a move of another."""
    listing = pl.DataFrame({"path": sorted(paths)}, {"path": pl.Binary})
    size = pl.col("path").hash().cast(pl.Int64, wrap_numerical=True)
    return listing.with_columns(source=pl.lit(""), size=size, modified=pl.lit(0, pl.Int64))


def create_photos(directory, names):
    """Each file has its own size."""
    directory.mkdir()
    for size, name in enumerate(names):
        (directory / name).write_bytes(bytes(size))
    return open_source(directory)


@given(
    scans=st.lists(st.sets(st.binary(max_size=1), max_size=12), max_size=5),
    shard_size=st.integers(1, 4),
)
def test_files_keep_their_shards_and_no_shard_exceeds_its_size(scans, shard_size):
    files = FILE_INDEX.create_empty()
    shard_count = 0
    for paths in scans:
        previous_shards = dict(files["path", "shard"].rows())
        files = assign_shards(build_listing(paths), files, shard_count, shard_size)
        shards = dict(files["path", "shard"].rows())
        assert shards.keys() == paths
        assert all(shards[path] == previous_shards[path] for path in paths & previous_shards.keys())
        assert all(shards[path] >= shard_count for path in paths - previous_shards.keys())
        assert all(file_count <= shard_size for file_count in Counter(shards.values()).values())
        shard_count = max(shard_count, max(shards.values(), default=-1) + 1)


def test_moved_file_keeps_its_shard_and_an_emptied_shard_remains(tmp_path):
    source = create_photos(tmp_path / "photos", ["a", "b", "c"])
    file_index = FileIndex(tmp_path / "index.parquet")
    file_index.register_listing(source.list_files(), shard_size=1)
    (source.location / "a").rename(source.location / "z")
    (source.location / "c").unlink()
    file_index.register_listing(source.list_files(), shard_size=1)

    for index in (file_index, FileIndex(file_index.path)):
        names = {shard: index.get_shard_files(shard)["source"].to_list() for shard in index.shards}
        assert names == {"shard_00000": ["z"], "shard_00001": ["b"], "shard_00002": []}


def test_recent_writes_are_deferred_but_moves_are_not(tmp_path):
    source = create_photos(tmp_path / "photos", ["edited", "moved"])
    indexed_files = source.list_files().with_columns(shard=0)
    (source.location / "edited").write_bytes(bytes(5))
    (source.location / "added").write_bytes(bytes(6))
    (source.location / "moved").rename(source.location / "renamed")
    listing = source.list_files()

    settled_files = exclude_unsettled_files(listing, indexed_files, source, since=0)
    assert settled_files["source", "size"].rows() == [("edited", 0), ("renamed", 1)]
    future_time = time.time() + 3600
    assert exclude_unsettled_files(listing, indexed_files, source, future_time).equals(listing)


def test_default_shard_size_grows_with_the_collection():
    file_counts = (1, 4096 * 1024, 10**7, 10**8)
    assert [choose_shard_size(count, 4096) for count in file_counts] == [4096, 4096, 16384, 32768]


def test_archive_that_is_being_replaced_keeps_its_indexed_members(tmp_path):
    files = {f"{index}.jpg": bytes(600) for index in range(3)}
    path = write_archive(tmp_path / "a.tar", files)
    source = open_source(tmp_path)
    indexed_files = source.list_files().with_columns(shard=0)
    path.write_bytes(path.read_bytes()[:2048])
    os.utime(path, (0, 0))
    settled_files = exclude_unsettled_files(source.list_files(), indexed_files, source, since=0)
    assert settled_files.equals(indexed_files.drop("shard"))
