import polars as pl
import pytest

from face_assets.errors import InputError
from face_assets.sources.file_lists import read_kept_sources

SOURCES = pl.Series(["Ann Lee/1.jpg", "Ann Lee/2.jpg", "7/12"])


@pytest.mark.parametrize(
    "text",
    [
        "Ann Lee/1.jpg\n7/12",
        "\ufeffAnn Lee\\1.jpg 0\r\n\r\n7\\12\t1 \r\n",
        'file,label\n"./Ann Lee/1.jpg",0\n7/12,1\nelsewhere/3.jpg,2\n',
    ],
    ids=["plain", "windows", "csv"],
)
def test_common_list_formats_are_parsed(tmp_path, text):
    path = tmp_path / "kept.txt"
    path.write_bytes(text.encode())
    assert read_kept_sources(path, SOURCES).to_list() == ["Ann Lee/1.jpg", "7/12"]


@pytest.mark.parametrize(
    ("text", "message"), [("1.jpg", "lists no file"), ("7/12\n7/13", "line 2")]
)
def test_list_that_does_not_match_the_source_raises(tmp_path, text, message):
    path = tmp_path / "kept.txt"
    path.write_text(text)
    with pytest.raises(InputError, match=message):
        read_kept_sources(path, SOURCES)
