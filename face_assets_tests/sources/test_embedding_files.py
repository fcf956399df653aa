import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from face_assets.errors import InputError
from face_assets.sources.embedding_files import (
    open_embedding_array,
    open_embedding_file,
    read_true_labels,
)
from face_assets_tests.support.embeddings import generate_embeddings


def read_embeddings(reader):
    return np.concatenate(list(reader.read_normalized_blocks(block_row_count=3)))


@given(
    row_count=st.integers(1, 250),
    embedding_dim=st.integers(1, 9),
    dtype=st.sampled_from(["f2", "f4", ">f8"]),
)
def test_every_format_gives_the_same_normalized_embeddings(
    tmp_path_factory, row_count, embedding_dim, dtype
):
    directory = tmp_path_factory.mktemp("embeddings")
    expected, _ = generate_embeddings([row_count], embedding_dim)
    np.save(directory / "embeddings.npy", np.asfortranarray(expected * 3).astype(dtype))
    (expected * 5).tofile(directory / "embeddings.bin")
    table = pl.DataFrame({"id": range(row_count), "embedding": expected.tolist()})
    table.write_parquet(directory / "embeddings.parquet")
    for suffix in ("npy", "bin", "parquet"):
        reader = open_embedding_file(directory / f"embeddings.{suffix}", embedding_dim)
        assert np.allclose(read_embeddings(reader), expected, atol=2e-3)


@pytest.mark.parametrize(
    ("invalid_row", "problem"),
    [
        ([0.0, 0.0], "is all zeros"),
        ([1.0, np.nan], "holds NaN"),
        ([1.0, None], "holds NaN"),
        ([1.0], "has 1 numbers"),
        (None, "has 0"),
    ],
)
@pytest.mark.parametrize("row_index", [0, 7])
def test_the_error_names_the_invalid_row(tmp_path, invalid_row, problem, row_index):
    rows = [[1.0, 2.0]] * 9
    rows[row_index] = invalid_row
    path = tmp_path / "embeddings.parquet"
    pl.DataFrame({"embedding": rows}).write_parquet(path)
    with pytest.raises(InputError, match=rf"row {row_index} \(counting from 0\) {problem}"):
        read_embeddings(open_embedding_file(path))


@pytest.mark.parametrize(
    ("embeddings", "options", "message"),
    [
        ([[1, 2], [0, 0]], {}, "embeddings: row 1 .* is all zeros"),
        ([[1, 2], [1]], {}, "rectangular array"),
        ([1, 2], {}, r"has shape \(2,\)"),
        ([["1", "2"]], {}, "one row of numbers"),
        ([[1, 2]], {"embedding_dim": 3}, "has 2 numbers a row, but embedding_dim=3"),
        ([[1, 2]], {"column": "embedding"}, "has no effect"),
    ],
)
def test_an_invalid_array_is_rejected(embeddings, options, message):
    with pytest.raises(InputError, match=message):
        read_embeddings(open_embedding_array(embeddings, **options))


def test_a_raw_file_requires_a_matching_embedding_dim(tmp_path):
    path = tmp_path / "embeddings.bin"
    np.ones(10, np.float32).tofile(path)
    with pytest.raises(InputError, match="--width"):
        open_embedding_file(path)
    with pytest.raises(InputError, match=r"row 2 .* is truncated"):
        open_embedding_file(path, embedding_dim=4)


def test_a_label_file_may_have_a_byte_order_mark_and_trailing_whitespace(tmp_path):
    path = tmp_path / "labels.meta"
    path.write_bytes(b"\xef\xbb\xbf3\r\n3 \r\nAnn Lee\r\n\r\n")
    assert read_true_labels(path, 3).to_list() == ["3", "3", "Ann Lee"]
    with pytest.raises(InputError, match="3 labels for 4 embeddings"):
        read_true_labels(path, 4)
