import pickle
import zipfile
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from face_assets.sources.combined import CombinedSource, name_locations
from face_assets.sources.factory import open_source


def test_equal_paths_in_a_directory_and_an_archive_stay_apart(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/1.jpg").write_bytes(b"first")
    with zipfile.ZipFile(tmp_path / "b.zip", "w") as archive:
        archive.writestr("1.jpg", b"second")
    locations = name_locations([tmp_path / "a", tmp_path / "b.zip"])
    source = CombinedSource({name: open_source(path) for name, path in locations.items()})
    listing = source.list_files()
    source = pickle.loads(pickle.dumps(source))
    with source.prefetch_files(listing["path"].to_list()):
        contents = {name: source.read_file(path) for name, path in listing["source", "path"].rows()}
    assert contents == {"a/1.jpg": b"first", "b.zip/1.jpg": b"second"}
    assert source.list_files(listing).equals(listing)


def test_equal_names_are_extended_by_their_parents():
    locations = [Path("/x/photos"), Path("/y/photos"), "s3://bucket/photos", Path("/y/z/..")]
    assert list(name_locations(locations)) == ["photos", "y_photos", "bucket_photos", "y"]


@given(st.lists(st.from_regex(r"(/(a|b|a_b|a_2)){1,3}", fullmatch=True).map(Path), min_size=1))
def test_names_are_unique_and_unchanged_by_a_later_location(locations):
    names = list(name_locations(locations))
    assert len(names) == len(locations)
    assert list(name_locations(locations[:-1])) == names[:-1]
