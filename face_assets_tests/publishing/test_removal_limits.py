import polars as pl
import pytest

from face_assets.errors import LargeRemovalError
from face_assets.publishing.removal_limits import (
    check_missing_photo_limit,
    check_removed_face_limit,
)
from face_assets.schemas import FILE_LISTING
from face_assets_tests.publishing.datasets import build_faces, build_table, publish_dataset


@pytest.fixture
def manifest_path(tmp_path):
    publish_dataset(tmp_path, Ann=10, Bob=10)
    return tmp_path / "manifest.parquet"


def build_listing(*labels):
    sources = [f"{label}/{number}.jpg" for label in labels for number in range(10)]
    rows = [{"source": source, "path": source.encode(), "size": 1} for source in sources]
    return build_table(FILE_LISTING, rows)


def test_a_large_removal_of_faces_needs_permission(manifest_path):
    faces = build_faces(Ann=10)
    with pytest.raises(LargeRemovalError, match=r"10 of .* 20 faces and 1 whole .*'Bob/' 10"):
        check_removed_face_limit(manifest_path, faces, [], is_removal_allowed=False)
    check_removed_face_limit(manifest_path, faces, [], is_removal_allowed=True)
    check_removed_face_limit(
        manifest_path, build_faces(Ann=10, Bob=1), [], is_removal_allowed=False
    )


def test_requested_removals_need_no_permission(manifest_path):
    faces = build_faces(Ann=10, Bob=10)
    corrected_faces = faces.with_columns(dropped=pl.lit("corrected"))
    check_removed_face_limit(manifest_path, corrected_faces, [], is_removal_allowed=False)
    forgotten_hashes = faces["sha256"].to_list()
    check_removed_face_limit(
        manifest_path, faces.clear(), forgotten_hashes, is_removal_allowed=False
    )


def test_a_listing_is_refused_for_missing_or_unaligned_photos_but_not_moved_ones(manifest_path):
    file_index = build_listing("Ann", "Bob")

    def check_listing(listing, is_aligned=False, is_removal_allowed=False):
        check_missing_photo_limit(
            manifest_path, file_index, listing, is_aligned, is_removal_allowed
        )

    check_listing(build_listing("Ann", "Robert"))
    check_listing(build_listing("Ann"), is_removal_allowed=True)
    with pytest.raises(LargeRemovalError, match="'missing or changed photo' 10"):
        check_listing(build_listing("Ann"))
    with pytest.raises(LargeRemovalError, match="'wrong_size for --aligned' 20"):
        check_listing(file_index, is_aligned=True)
