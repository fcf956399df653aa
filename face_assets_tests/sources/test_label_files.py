import csv

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from face_assets.errors import InputError
from face_assets.sources.label_files import read_label_file
from face_assets.sources.label_matching import match_label_file

SOURCES = ["img/1.jpg", "img/my photo.jpg", "img/3.jpg"]
EXPECTED = {"img/1.jpg": "Ann Lee", "img/my photo.jpg": "007"}


def match_text(tmp_path, text, sources=SOURCES, label_column=""):
    (path := tmp_path / "labels.txt").write_bytes(text.encode() if isinstance(text, str) else text)
    return match_label_file(path, label_column, pl.Series(sources), ["val"])


@pytest.mark.parametrize(
    "text",
    [
        "img/1.jpg,Ann Lee\nimg/my photo.jpg,007",
        "\ufeffName;File\r\nAnn\xa0Lee ; img\\1.jpg\r\n\r\n007;./img/my photo.jpg\r\n;\r\n",
        "Export\n\nid\timage\tperson\tscore\n1\t1.jpg\tAnn Lee\t0,5\n2\tmy photo.jpg\t007\t1,5\n",
        "sep=,\nfoto,wer\n/old/img/1.jpg,Ann Lee\nC:\\old\\img\\my photo.jpg,007\nimg/3.jpg,\n",
        "# comment\n1.jpg   Ann Lee\nmy photo.jpg 007\n1.jpg Ann Lee\n",
        "image_id,identity\n1,Ann Lee\nMY PHOTO,007\n",
        "1.png|Ann Lee\nmy photo.png|007\n",
    ],
)
def test_each_spelling_gives_the_same_labels(tmp_path, text):
    matched = match_text(tmp_path, text)
    assert dict(matched.labels.rows()) == EXPECTED
    assert matched.unmatched_rows.is_empty()


def test_parquet_skips_image_columns_and_reads_floats_as_integers(tmp_path):
    columns = {"image": [b"x"] * 3, "label": [7.0, float("nan"), None], "file_name": SOURCES}
    pl.DataFrame(columns).write_parquet(path := tmp_path / "labels.parquet")
    assert read_label_file(path).rows.rows() == [(1, "img/1.jpg", "7")]
    path.write_bytes(b"damaged")
    with pytest.raises(InputError, match="cannot be read"):
        read_label_file(path)


def test_rows_that_name_the_source_take_precedence(tmp_path):
    matched = match_text(tmp_path, "train/1.jpg Ann\nval/1.jpg Bob\n", ["1.jpg"])
    assert matched.labels.rows() == [("1.jpg", "Bob")]
    assert matched.unmatched_rows.rows() == [(1, "train/1.jpg", "Ann")]


def test_a_row_labels_every_frame_of_a_video(tmp_path):
    frames = ["a.mp4#t=0.500", "a.mp4#t=1.000"]
    matched = match_text(tmp_path, "a.mp4 Ann\n", [*frames, "b.mp4#t=0.500"])
    assert dict(matched.labels.rows()) == dict.fromkeys(frames, "Ann")


@pytest.mark.parametrize(("column", "expected"), [("2", "x"), ("Team Name", "y"), ("", "x")])
def test_label_column_selects_by_number_or_name(tmp_path, column, expected):
    matched = match_text(tmp_path, "path,label,team_name\n1.jpg,x,y\n", label_column=column)
    assert matched.labels["label"].item() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "two columns"),
        ("a/2.jpg\nb/2.jpg\n", "two columns"),
        ("path,label\n1.jpg,\n,Ann\n", "no row with both"),
        ("a/2.jpg 12 40 41\n", "label_column=NAME, with one of 2, 3, 4"),
        ("path,label\na/2.jpg,Lee, Ann\n", "line 2: more than 2 columns"),
        ('a/2.jpg,"Ann\nb/2.jpg,Bob\n', "line 1: .* Check its quotes"),
        ("a/2.jpg,Ann\nb/2.jpg,Bob\na/2.jpg,Cy\n", "line 1 labels 'a/2.jpg' as 'Ann', and line 3"),
        ("2.jpg,Ann\n", "line 1: the path matches both 'a/2.jpg' and 'b/2.jpg'"),
        ("9.jpg,Ann\n", "names no file of the source"),
        ("a/2.jpg,José\n".encode("cp1252"), "not UTF-8"),
        ("a/2.jpg,Ann\n".encode("utf-16-le"), "not UTF-8"),
    ],
)
def test_an_ambiguous_or_invalid_file_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        match_text(tmp_path, text, ["a/2.jpg", "b/2.jpg"])


@given(
    st.lists(st.from_regex(r'[a-zé,;|"#/]+( [a-z]+)?', fullmatch=True), min_size=1, max_size=5),
    st.sampled_from(",;\t"),
    st.booleans(),
)
def test_labels_survive_a_csv_round_trip(tmp_path_factory, labels, delimiter, has_header):
    path = tmp_path_factory.getbasetemp() / "round_trip.csv"
    rows = [(f"{index}.jpg", label) for index, label in enumerate(labels)]
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([("path", "label")] * has_header + rows)
    assert read_label_file(path).rows["path", "label"].rows() == rows


@given(st.text('a1.jpg ,;\t"\n\r/#', max_size=40))
def test_any_text_gives_labels_or_an_input_error(tmp_path_factory, text):
    try:
        matched = match_text(tmp_path_factory.getbasetemp(), f"1.jpg{text}", ["1.jpg"])
    except InputError as error:
        assert "labels.txt" in str(error)
    else:
        assert len(matched.labels) == 1
