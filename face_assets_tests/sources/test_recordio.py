import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from face_assets.errors import InputError
from face_assets.sources.factory import open_source
from face_assets.sources.recordio import encode_record
from face_assets_tests.support.recordio import RECORD_MAGIC, write_recordio

LABELS = st.integers(0, 2**24)
IMAGE_FRAGMENTS = st.just(RECORD_MAGIC) | st.binary(min_size=1, max_size=5)
IMAGES = st.lists(IMAGE_FRAGMENTS, min_size=1).map(b"".join)


@given(records=st.lists(st.tuples(LABELS, IMAGES), min_size=1, max_size=6), has_index=st.booleans())
def test_images_and_labels_are_read_with_or_without_index_records(
    tmp_path_factory, records, has_index
):
    stored_records = records
    first_key = 0
    if has_index:
        image_records = [([label, 0], image) for label, image in records]
        stored_records = [([5, 7], b""), *image_records, ([1, 3], b"")]
        first_key = 1
    source = open_source(write_recordio(tmp_path_factory.getbasetemp() / "a.rec", stored_records))

    listing = source.list_files()
    actual = [(name, source.read_file(path)) for name, path in listing["source", "path"].rows()]
    expected = [(f"{label}/{key}", image) for key, (label, image) in enumerate(records, first_key)]
    assert actual == expected


@pytest.mark.skipif(not psutil.LINUX, reason="needs the I/O counters of /proc")
def test_listing_reads_only_the_headers(tmp_path):
    source = open_source(write_recordio(tmp_path / "train.rec", [(4, bytes(100_000))] * 50))
    source.list_files()  # imports what it needs
    previous_count = psutil.Process().io_counters().read_chars
    assert source.list_files()["size"].to_list() == [100_000] * 50
    assert psutil.Process().io_counters().read_chars - previous_count < 100_000


def test_set_without_images_has_an_empty_listing(tmp_path):
    path = write_recordio(tmp_path / "train.rec", [([5, 7], b""), ([1, 3], b"")])
    assert open_source(path).list_files().is_empty()


def test_each_truncated_record_is_listed_and_raises_os_error(tmp_path):
    path = write_recordio(tmp_path / "train.rec", [(4, b"12345678")] * 3)
    path.write_bytes(path.read_bytes()[:70])
    source = open_source(path)
    listing = source.list_files()
    assert listing["source", "problem"].rows() == [
        ("4/0", None),
        ("1", "the record is truncated"),
        ("2", "no record starts at the indexed offset"),
    ]
    with pytest.raises(OSError, match="truncated"):
        source.read_file(listing["path"][1])


def test_file_in_another_format_raises(tmp_path):
    path = write_recordio(tmp_path / "train.rec", [(4, b"x")])
    path.write_text("another format")
    with pytest.raises(InputError, match="may not be RecordIO"):
        open_source(path).list_files()


def test_malformed_or_missing_index_raises(tmp_path):
    source = open_source(write_recordio(tmp_path / "train.rec", [(4, b"x")]))
    index_path = tmp_path / "train.idx"
    index_path.write_text("0,0\n")
    with pytest.raises(InputError, match="key, tab, offset"):
        source.list_files()
    index_path.unlink()
    with pytest.raises(InputError, match=r"train\.idx is missing"):
        source.list_files()


@given(label=LABELS, image=IMAGES)
def test_encoder_matches_an_independent_writer(tmp_path_factory, label, image):
    path = write_recordio(tmp_path_factory.getbasetemp() / "b.rec", [(label, image)])
    assert encode_record(0, label, image) == path.read_bytes()
