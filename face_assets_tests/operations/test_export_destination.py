import pytest

from face_assets.errors import InputError
from face_assets.operations.export import export_dataset


@pytest.mark.parametrize(
    "destination", ["project/photos/out", "test_set/out", "project/stages/out"]
)
def test_export_into_a_directory_that_is_scanned_or_owned_is_refused(tmp_path, destination):
    (root := tmp_path / "project").mkdir()
    (root / "face-assets.toml").write_text('photos = "photos"\nexclude = ["../test_set"]')
    with pytest.raises(InputError, match="lies among the photos"):
        export_dataset(root, tmp_path / destination, export_format="folders")
