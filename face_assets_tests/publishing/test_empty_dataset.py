from pathlib import Path

import pytest

from face_assets.publishing.empty_dataset import describe_empty_dataset


@pytest.mark.parametrize(
    ("drop_counts", "expected_text"),
    [
        ({"not_a_photo": 9, "no_face": 1}, "1 dropped as no_face"),
        ({"not_a_photo": 9}, "9 dropped as not_a_photo"),
        ({"wrong_size": 1}, "--no-aligned"),
        ({"no_dominant_person": 1}, "--set label_level=N"),
        ({"no_dominant_person": 1}, "--labels none"),
    ],
)
def test_the_message_has_the_cause_and_its_remedy(drop_counts, expected_text):
    message = describe_empty_dataset(drop_counts, Path("manifest.parquet"))
    assert expected_text in message
