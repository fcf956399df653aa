import polars as pl

from face_assets.publishing.error_estimate import ErrorEstimate, estimate_errors


def test_split_and_wrong_probabilities_are_summed_separately():
    faces = pl.DataFrame(
        {
            "identity": ["certain", "certain", "doubtful", "doubtful", "zero", None],
            "confidence": [1.0, 0.7, 0.6, 0.3, 0.0, None],
        }
    )
    assert estimate_errors(faces) == ErrorEstimate(wrong_faces=0.8, split_people=1.4)
    assert estimate_errors(faces.clear()) == ErrorEstimate(wrong_faces=0, split_people=0)
