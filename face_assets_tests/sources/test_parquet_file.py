import json
import random

import polars as pl
import pyarrow.parquet as pq
import pytest

from face_assets.sources.containers import block_cache
from face_assets.sources.factory import open_source
from face_assets_tests.support.containers import read_source, write_image_parquet

FILES = {f"{index}.jpg": random.Random(index).randbytes(300) for index in range(100)}


@pytest.mark.parametrize("row_group_size", [7, 100])
def test_rows_are_read_in_any_order(tmp_path, row_group_size, monkeypatch):
    monkeypatch.setattr(block_cache, "MAX_CACHED_BYTES", 1)
    write_image_parquet(tmp_path / "a.parquet", FILES, row_group_size=row_group_size)
    source = open_source(tmp_path)
    rows = source.list_files().sample(fraction=1, shuffle=True, seed=0)["source", "path"].rows()
    contents = {name: source.read_file(path) for name, path in rows}
    assert contents == {f"a.parquet/{name}": content for name, content in FILES.items()}


def test_class_names_come_from_the_metadata(tmp_path):
    files = {"a.jpg": b"1", "b.jpg": b"2", None: b"\x89PNG", "link.jpg": None}
    path = write_image_parquet(tmp_path / "a.parquet", files, [1, -1, 0, None], ["Ada", "Bo"])
    assert open_source(path).list_files()["source", "label", "problem"].rows() == [
        ("a.jpg", "Bo", None),
        ("b.jpg", None, None),
        ("00000002.png", "Ada", None),
        ("link.jpg", None, "the row holds no image"),
    ]


def test_binary_column_and_table_without_images(tmp_path):
    table = pl.DataFrame({"sha256": [b"x"], "jpg": [b"photo"], "label": ["Ada"]})
    table.write_parquet(tmp_path / "images.parquet")
    table.drop("jpg").write_parquet(tmp_path / "metadata.parquet")
    source = open_source(tmp_path)
    rows = source.list_files()["source", "label"].rows()
    assert rows == [("images.parquet/00000000.jpg", "Ada"), ("metadata.parquet", None)]
    assert read_source(source)[0]["images.parquet/00000000.jpg"] == b"photo"


def test_damaged_row_group_loses_only_its_rows(tmp_path):
    path = write_image_parquet(tmp_path / "a.parquet", FILES, row_group_size=10)
    offset = pq.read_metadata(path).row_group(3).column(0).dictionary_page_offset
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(b"\xff" * 50)
    contents, problems = read_source(open_source(path))
    assert contents == {name: FILES[name] for name in FILES if not 30 <= int(name[:-4]) < 40}
    assert problems == {"a.parquet": "10 rows of the Parquet file are damaged"}


def test_stored_path_in_a_cache_directory_is_read(tmp_path):
    """`datasets` may store the path at which it had extracted the image."""
    path = write_image_parquet(tmp_path / "a.parquet", {"/home/u/.cache/hf/Ann/1.jpg": b"photo"})
    for location in (path, tmp_path):
        assert list(read_source(open_source(location))[0].values()) == [b"photo"]


def test_audio_column_is_not_taken_for_images(tmp_path):
    table = pl.DataFrame({"audio": [{"bytes": b"sound"}], "face": [{"bytes": b"photo"}]})
    features = {"audio": {"_type": "Audio"}, "face": {"_type": "Image"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    for name, rows in {"both.parquet": table, "audio.parquet": table.drop("face")}.items():
        pq.write_table(rows.to_arrow().replace_schema_metadata(metadata), tmp_path / name)
    contents, _ = read_source(open_source(tmp_path))
    assert list(contents) == ["audio.parquet", "both.parquet/00000000.jpg"]
    assert contents["both.parquet/00000000.jpg"] == b"photo"
