import polars as pl
import pytest

from face_assets.errors import InputError
from face_assets.publishing.exports.formats import EXPORT_FORMATS
from face_assets.publishing.exports.options import ExportOptions
from face_assets.publishing.exports.selection import ExportImage
from face_assets.publishing.exports.writer import MEMORY_BYTES_PER_FACE, SplitCounts, write_export
from face_assets.schemas import hash_face_key, parse_label
from face_assets_tests.publishing.datasets import build_faces
from face_assets_tests.support.projects import read_all_bytes

FACE_COUNTS = {f"person_{number}": 5 for number in range(8)} | {"single": 1}


def read_images(faces):
    for face in faces.iter_rows(named=True):
        yield ExportImage(face, f"{face['face_id']}.jpg", f"image of {face['source']}".encode())


def export_faces(destination, export_format, memory_limit=10**9, **options):
    faces = (
        build_faces(**FACE_COUNTS)
        .lazy()
        .with_columns(identity=parse_label(), source_name=pl.lit("a|b"))
    )
    identity_faces = faces.select("identity", key=hash_face_key())
    options = ExportOptions(export_format, **options)
    registry_directory = destination.with_name("registry")
    return write_export(
        faces,
        read_images,
        identity_faces,
        options,
        registry_directory,
        destination,
        None,
        None,
        memory_limit,
    )


@pytest.mark.parametrize("export_format", EXPORT_FORMATS)
def test_every_format_contains_the_images_that_its_table_lists(tmp_path, export_format):
    result = export_faces(tmp_path / "export", export_format, validation=0.25, min_faces=2)
    assert result.splits["validation"] == SplitCounts(num_classes=2, num_image=10)
    assert result.small_identity_count == 1
    contents = read_all_bytes(result.destination)
    sources = pl.read_parquet(result.destination / "faces.parquet")["source"]
    assert all(f"image of {source}".encode() in contents for source in sources)


@pytest.mark.parametrize("export_format", ["recordio", "parquet"])
def test_files_do_not_depend_on_the_memory_limit(tmp_path, export_format):
    contents = []
    for face_count in (3, 1000):
        destination = tmp_path / str(face_count) / "export"
        export_faces(destination, export_format, face_count * MEMORY_BYTES_PER_FACE, max_faces=4)
        contents.append([path.read_bytes() for path in sorted(destination.glob("train*"))])
    assert contents[0] == contents[1]
    assert contents[0][-1].count(b"image of") == 8 * 4


def test_held_out_identities_stay_out_of_training_until_a_new_split(tmp_path):
    export_faces(tmp_path / "pairs", "pairs")
    assert export_faces(tmp_path / "first", "recordio", validation=0).withheld_identity_count == 2
    result = export_faces(tmp_path / "second", "recordio", new_split=True)
    assert result.splits == {"train": SplitCounts(num_classes=8, num_image=40)}
    with pytest.raises(InputError, match="held nobody out"):
        export_faces(tmp_path / "more_pairs", "pairs")


@pytest.mark.parametrize(
    ("export_format", "options", "message"),
    [
        ("zip", {}, "format='zip' is unknown"),
        ("folders", {"max_faces": 0}, "max_faces=0"),
        ("folders", {"validation": 20}, "validation=20"),
        ("recordio", {"originals": True}, "need --format folders"),
        ("folders", {"stage": "embeddings", "new_split": True}, "--stage embeddings"),
        ("folders", {"min_faces": 6}, "no identity has 6 faces"),
        ("recordio", {"validation": 1}, "No identity is left to train on"),
        ("pairs", {"max_faces": 2}, "raise --validation"),
    ],
)
def test_invalid_options_are_refused_and_leave_no_export(tmp_path, export_format, options, message):
    with pytest.raises(InputError, match=message):
        export_faces(tmp_path / "export", export_format, **options)
    assert not (tmp_path / "export").exists()


def test_a_file_saved_in_the_destination_during_the_export_is_kept(tmp_path, monkeypatch):
    destination = tmp_path / "export"
    destination.mkdir()

    def save_notes(_faces):
        (destination / "notes.txt").write_text("mine")
        return []

    monkeypatch.setattr(f"{__name__}.read_images", save_notes)
    with pytest.raises(InputError, match="never overwrites"):
        export_faces(destination, "folders")
    assert [path.name for path in destination.iterdir()] == ["notes.txt"]
    assert not list(tmp_path.glob("registry/*.parquet"))
