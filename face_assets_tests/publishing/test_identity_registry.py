import polars as pl

from face_assets.publishing.identity_registry import register_identities


def register_clusters(registry_path, *clusters):
    """Return each cluster's identity number. A cluster is a string with a letter for each photo."""
    rows = [("f_0", letter, index) for index, letters in enumerate(clusters) for letter in letters]
    faces = pl.DataFrame(rows, ["face_id", "sha256", "cluster"], orient="row")
    identities = register_identities(faces, registry_path).sort("cluster")["identity"]
    return [int(identity.removeprefix("id_")) for identity in identities]


def test_the_larger_part_keeps_the_name_and_no_name_is_reused(tmp_path):
    registry_path = tmp_path / "identities.parquet"
    assert register_clusters(registry_path, "ab", "cdefg", "h") == [2, 1, 3]
    assert register_clusters(registry_path, "h", "cd", "efg", "ab") == [3, 4, 1, 2]
    assert register_clusters(registry_path, "abh", "cd", "efg") == [2, 4, 1]
    assert register_clusters(registry_path, "ab", "h", "cd", "efg") == [2, 5, 4, 1]
