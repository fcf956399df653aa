import numpy as np

from face_assets.config import AmcSettings
from face_assets.label_cleaning.labeled_cleaning import clean_labels
from face_assets.label_cleaning.verification_overlap import drop_verification_identities
from face_assets_tests.label_cleaning.synthetic import generate_inputs, list_labels


def test_a_person_in_the_verification_set_is_dropped_under_every_label():
    people_by_label = {"first": [0] * 4 + [2], "second": [1] * 4, "alias": [1] * 3}
    faces, embeddings, impostors = generate_inputs(people_by_label)
    labels = list_labels(people_by_label)
    cleaned = clean_labels(faces, embeddings, impostors, AmcSettings(), labels=labels)
    verification_embeddings = np.stack([embeddings.load_embeddings()[-1:]] * 2)
    result = drop_verification_identities(
        cleaned, faces["face_id"], embeddings, impostors, verification_embeddings
    )
    assert result.assignments["cluster", "dropped"].rows() == [
        *[(0, None)] * 4,
        (None, "label_noise"),
        *[(None, "in_verification_set")] * 7,
    ]
    assert result.label_assignments["identity", "status"].rows() == [
        ("first", "kept"),
        *[(None, "in_verification_set")] * 2,
    ]
