import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from face_assets.errors import InputError
from face_assets.publishing.corrections.parser import read_corrections

CELLS = st.text('ab é张,;"_1', min_size=1).map(str.strip).filter(bool)
ROWS = st.lists(st.tuples(st.sampled_from(["move", "merge", "separate", "name"]), CELLS, CELLS))


@given(
    rows=ROWS,
    delimiter=st.sampled_from(",;\t"),
    line_ending=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
    quoting=st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
    has_header=st.booleans(),
)
def test_every_spreadsheet_dialect_gives_the_same_rows(
    tmp_path_factory, rows, delimiter, line_ending, encoding, quoting, has_header
):
    path = tmp_path_factory.mktemp("csv") / "corrections.csv"
    with path.open("w", encoding=encoding, newline="") as file:
        writer = csv.writer(file, delimiter=delimiter, lineterminator=line_ending, quoting=quoting)
        if has_header:
            writer.writerow(["Action", "Face", "Target"])
        writer.writerows([*rows, ["", "", ""], []])
    assert [correction.cells for correction in read_corrections(path)] == rows


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"remove,a", "'remove' is not an action"),
        (b"drop", "needs a face"),
        (b"drop,a,b", "takes no target"),
        (b"move,a", "needs a target"),
        (b"name,a,Smith, John", "too many columns"),
        (b"name,a,../up", "cannot name a directory"),
        (b"name,a,id_000009", "cannot name a directory"),
        (b'name,a,"open', "Check its quotes"),
        (b"name,a,Ren\xe9e", "not UTF-8"),
    ],
)
def test_an_invalid_row_is_reported_with_its_line_number(tmp_path, line, message):
    path = tmp_path / "corrections.csv"
    path.write_bytes(b"action,face,target\n\n" + line + b"\n")
    with pytest.raises(InputError, match=f"line 3: .*{message}"):
        read_corrections(path)


def test_a_header_can_reorder_and_add_columns(tmp_path):
    path = tmp_path / "corrections.csv"
    path.write_text("sep=;\nNote;Target;Face;Action\nblurred, small;b;a;Move\n")
    assert [correction.cells for correction in read_corrections(path)] == [("move", "a", "b")]
