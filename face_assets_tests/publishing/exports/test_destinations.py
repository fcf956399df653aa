# ruff: noqa: F811
import pytest

from face_assets.errors import InputError
from face_assets.publishing.exports.destinations import check_destination, open_destination
from face_assets.sources.remote.filesystems import open_filesystem
from face_assets_tests.publishing.datasets import build_faces
from face_assets_tests.support.s3 import s3_bucket  # noqa: F401


def test_a_bucket_that_cannot_be_listed_is_not_taken_as_empty(s3_bucket):
    check_destination(s3_bucket.url)
    s3_bucket.denied_keys.add("")
    with pytest.raises(InputError, match="Permission denied"):
        check_destination(s3_bucket.url)


def test_a_failed_export_deletes_only_its_own_files(s3_bucket, tmp_path):
    def export_and_fail():
        with open_destination(s3_bucket.url, tmp_path, build_faces(ann=1).lazy()) as directory:
            directory.write_file("ann/1.jpg", b"crop")
            directory.create_file("faces.parquet").close()
            s3_bucket.write_object("logs/today.txt", b"from another client")
            raise InputError("A photo is missing.")

    with pytest.raises(InputError, match="A photo is missing"):
        export_and_fail()
    filesystem, path = open_filesystem(s3_bucket.url)
    assert filesystem.find(path) == [f"{path}/logs/today.txt"]
