import polars as pl

from face_assets.publishing.exports.card import OPTION_NAMES, build_card


def test_card_has_no_directories_or_credentials_and_escapes_names():
    settings = {
        "photos": "s3://key:secret@bucket/private/batch?token=secret/secret",
        "models": "buffalo_l",
        "verification": {"pairs": "/home/private/pairs.txt", "images": "private/images/"},
    }
    metadata = dict.fromkeys(OPTION_NAMES) | {
        "time": "2027-01-01T00:00",
        "settings": settings,
        "models": None,
        "train": {"num_classes": 1, "num_image": 2},
    }
    faces = pl.LazyFrame({"identity": ["a", "a"], "source_name": "<b>|\n# x"})
    card = build_card(metadata, ["train"], faces, None)
    assert "secret" not in card
    assert "private" not in card
    for text in (
        '"batch"',
        '"pairs.txt"',
        '"images": "images"',
        "non-commercial",
        r"| \<b\>\| \# x | 1 | 2 |",
    ):
        assert text in card
