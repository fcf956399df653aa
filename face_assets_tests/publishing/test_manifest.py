from dataclasses import replace

from face_assets.publishing.corrections.corrector import CorrectedClusters
from face_assets.publishing.identity_assignment import assign_identities
from face_assets.publishing.manifest import build_manifest_rows
from face_assets_tests.publishing.datasets import build_faces, build_shard, publish_dataset


def test_rows_are_joined_by_face_id_and_boxes_are_clipped():
    shard, _, labels = build_shard(Ann=2, Bob=1)
    assignment = assign_identities(CorrectedClusters(build_faces(Ann=2, Bob=1)), labels, None)
    shard = replace(shard, quality=shard.quality[[1, 2, 0]])
    rows = build_manifest_rows(shard, assignment.faces.reverse())
    assert rows["source", "identity", "yaw", "x1", "y2"].rows() == [
        ("Ann/0.jpg", "Ann", 0, 0, 120),
        ("Ann/1.jpg", "Ann", 1, 0, 120),
        ("Bob/0.jpg", "Bob", 0, 0, 120),
        ("notes.txt", None, None, None, None),
    ]


def test_only_unchanged_crops_are_linked_to_the_previous_dataset(tmp_path):
    unchanged_path, edited_path = publish_dataset(tmp_path / "old", Ann=2)["crop"].drop_nulls()
    (tmp_path / "old" / edited_path).write_bytes(b"edited")
    publish_dataset(tmp_path / "new", tmp_path / "old", Ann=2)
    assert (tmp_path / "new" / unchanged_path).samefile(tmp_path / "old" / unchanged_path)
    assert (tmp_path / "new" / edited_path).read_bytes() != b"edited"
