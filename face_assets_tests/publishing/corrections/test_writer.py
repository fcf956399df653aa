from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from face_assets.errors import InputError
from face_assets.publishing.corrections.parser import describe_invalid_name, read_corrections
from face_assets.publishing.corrections.writer import (
    Row,
    append_rows,
    lock_corrections,
    remove_rows,
)

TYPED_FILES = [
    "",
    "# a comment",
    "drop,a",
    "\ufeffsep=;\r\nface;note;action\r\na;blurred;drop\r\n",
    "action\tface\ttarget\nname\ta\t'Quoted\n",
]
NAMES = st.text("=+@'\",; é\u2028a", min_size=1).map(str.strip)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(TYPED_FILES), NAMES.filter(lambda n: n and not describe_invalid_name(n)))
def test_appending_and_removing_an_edit_preserves_typed_rows(tmp_path, typed_text, name):
    path = tmp_path / "corrections.csv"
    path.write_bytes(typed_text.encode())
    typed_rows = read_corrections(path)
    first_id = append_rows(path, [Row("drop", "b"), Row("move", "c", "d")])
    second_id = append_rows(path, [Row("name", "e", name)])
    assert len(read_corrections(path)) == len(typed_rows) + 3
    remove_rows(path, first_id)
    *rows, last_row = read_corrections(path)
    assert rows == typed_rows
    assert last_row.cells == ("name", "e", name, second_id)
    with pytest.raises(InputError, match="already undone"):
        remove_rows(path, first_id)


def test_a_name_is_not_written_as_a_spreadsheet_formula(tmp_path):
    append_rows(tmp_path / "corrections.csv", [Row("name", "a", "=1+1")])
    assert "name,a,'=1+1," in (tmp_path / "corrections.csv").read_text()


def test_concurrent_writers_lose_no_row(tmp_path):
    def append_row(index):
        with lock_corrections(tmp_path / "anchors.json"):
            append_rows(tmp_path / "corrections.csv", [Row("drop", str(index))])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(append_row, range(20)))
    assert {int(row.face) for row in read_corrections(tmp_path / "corrections.csv")} == {*range(20)}
