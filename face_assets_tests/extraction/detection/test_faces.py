import numpy as np
import pytest

from face_assets.extraction.alignment import create_prealigned_faces
from face_assets.extraction.detection.faces import build_face_table
from face_assets.schemas import BOX_COLUMNS, FACES


@pytest.mark.parametrize("photo_indices", [[], [3], [0, 2, 5]])
def test_face_table_has_the_stored_types_and_values(photo_indices):
    faces = create_prealigned_faces(photo_indices)
    table = build_face_table(faces)
    assert table["photo"].to_list() == photo_indices
    assert table["landmarks"].dtype == FACES.schema["landmarks"]
    np.testing.assert_allclose(table["landmarks"].to_numpy(), faces.landmarks, rtol=1e-6)
    np.testing.assert_allclose(table[BOX_COLUMNS].to_numpy(), faces.boxes)
