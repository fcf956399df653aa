import os
import pickle

import numpy as np
import pytest

from face_assets.errors import InputError
from face_assets.sources.verification_pairs import read_verification_pairs

LINES = ["1 1", "Ann 1 2", "Ann 1 Bo 1"]


@pytest.fixture
def pairs_path(tmp_path):
    """The path for a pairs.txt beside its images."""
    for file_name in ("Ann/Ann_0001.jpg", "Ann/Ann_0002.png", "Bo/Bo_0001.jpg"):
        (tmp_path / file_name).parent.mkdir(exist_ok=True)
        (tmp_path / file_name).touch()
    return tmp_path / "pairs.txt"


def convert_to_array(data):
    return np.frombuffer(data, np.uint8).copy()


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(LINES),
        "\n".join(LINES[1:]),
        "\ufeff" + "\r\n\r\n".join(LINES).replace(" ", "\t") + "\t\r\n",
        " \n".join(LINES).replace(" ", "   "),
    ],
    ids=["header", "no_header", "bom_crlf_tabs", "extra_spaces"],
)
def test_text_file_variants_give_the_same_pairs(pairs_path, text):
    pairs_path.write_text(text, "utf-8")
    pairs = read_verification_pairs(pairs_path)
    assert pairs.image_indices.tolist() == [[0, 1], [0, 2]]
    assert pairs.is_same_person.tolist() == [True, False]


@pytest.mark.parametrize(
    ("lines", "expected_message"),
    [
        ([*LINES, "Ann 1"], "line 4: expected"),
        ([*LINES, "Ann 1 3"], "line 4: no image"),
        (["10 300", *LINES[1:]], "has 2 pairs, but its first line says 6,000"),
        (LINES[1:2], "needs pairs of one person and pairs of two"),
    ],
)
def test_invalid_text_file_raises_an_error_that_names_the_cause(
    pairs_path, lines, expected_message
):
    pairs_path.write_text("\n".join(lines))
    with pytest.raises(InputError, match=expected_message):
        read_verification_pairs(pairs_path)


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("convert_image", [bytes, convert_to_array])
def test_bin_file_holds_bytes_or_arrays(tmp_path, protocol, convert_image):
    images = [convert_image(data) for data in (b"\xffa", b"b", b"\xffa", b"c")]
    (tmp_path / "pairs.bin").write_bytes(pickle.dumps((images, np.array([True, False])), protocol))
    assert read_verification_pairs(tmp_path / "pairs.bin").images == [b"\xffa", b"b", b"c"]


def test_bin_file_cannot_run_code(tmp_path):
    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "created"),)

    (tmp_path / "pairs.bin").write_bytes(pickle.dumps(DirectoryCreator()))
    with pytest.raises(InputError, match="would run"):
        read_verification_pairs(tmp_path / "pairs.bin")
    assert not (tmp_path / "created").exists()
