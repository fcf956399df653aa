import zipfile

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from face_assets.publishing.published_crops import read_published_crop, write_shard_crops

IDENTITIES = st.text("aZ_ .é山", min_size=1, max_size=4).map("id{}".format)


def publish_crops(directory, crops, previous_directory=None):
    (directory / "faces").mkdir(parents=True)
    previous_directory = previous_directory or directory / "missing"
    write_shard_crops(directory, previous_directory, pl.Series(list(crops)), crops.items())


@given(
    parent=st.sampled_from(["faces", "faces/shard_00000.zip"]),
    faces=st.lists(st.tuples(IDENTITIES, st.binary(max_size=9)), min_size=1, max_size=6),
)
def test_every_crop_is_read_back_in_both_layouts(tmp_path_factory, parent, faces):
    directory = tmp_path_factory.mktemp("dataset")
    crops = {f"{parent}/{name}/{index}.jpg": data for index, (name, data) in enumerate(faces)}
    publish_crops(directory, crops)
    assert {crop: read_published_crop(directory, crop) for crop in crops} == crops
    with pytest.raises(FileNotFoundError):
        read_published_crop(directory, f"{parent}/{faces[0][0]}/missing.jpg")


def test_an_archive_holds_a_directory_a_person_and_is_linked_if_unchanged(tmp_path):
    path = "faces/shard_00000.zip"
    publish_crops(tmp_path / "old", {f"{path}/Ann/0.jpg": b"crop"})
    publish_crops(tmp_path / "same", {f"{path}/Ann/0.jpg": b"crop"}, tmp_path / "old")
    publish_crops(tmp_path / "moved", {f"{path}/Bob/0.jpg": b"crop"}, tmp_path / "old")
    assert (tmp_path / "same" / path).samefile(tmp_path / "old" / path)
    assert zipfile.Path(tmp_path / "moved" / path, "Bob/0.jpg").read_bytes() == b"crop"
    assert zipfile.Path(tmp_path / "old" / path, "Ann/0.jpg").read_bytes() == b"crop"
