import polars as pl

from face_assets.config import TrainingSettings
from face_assets.training.training_split import MAX_FACES_PER_CLUSTER, assign_training_splits
from face_assets.utils.hashing import hash_value

FACES = pl.DataFrame(
    {
        "face": [hash_value(index) for index in range(1230)],
        "cluster": [*range(40), None] * 30,
    }
)


def assign_test_roles(faces=FACES, learned_face_keys=FACES["face"][:0], **settings):
    return assign_training_splits(
        faces,
        TrainingSettings(**settings),
        "embedding",
        hold_out=True,
        learned_face_keys=learned_face_keys,
    )


def test_each_cluster_has_one_role_and_a_limited_number_of_faces():
    clusters = assign_test_roles().group_by("cluster").agg(pl.sum("is_trained", "is_held_out"))
    counts = set(clusters.drop_nulls().select("is_trained", "is_held_out").rows())
    assert counts == {(MAX_FACES_PER_CLUSTER, 0), (0, MAX_FACES_PER_CLUSTER)}
    assert clusters.filter(pl.col("cluster").is_null()).rows() == [(None, 0, 0)]


def test_roles_do_not_depend_on_the_row_order():
    assert assign_test_roles(FACES.reverse()).equals(assign_test_roles().reverse())


def test_learned_clusters_are_not_held_out():
    assert not assign_test_roles(learned_face_keys=FACES["face"][:40])["is_held_out"].any()


def test_max_faces_admits_whole_clusters():
    assert assign_test_roles(max_faces=100)["is_trained"].sum() == 4 * MAX_FACES_PER_CLUSTER
