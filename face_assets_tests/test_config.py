import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from face_assets.config import (
    SETTINGS_FILE,
    ClusteringSettings,
    Settings,
    apply_setting_changes,
    create_settings_document,
    normalize_setting_changes,
    parse_clustering_settings,
    read_settings,
)
from face_assets.errors import SettingsError


def parse_settings_text(directory, text, encoding="utf-8"):
    path = directory / SETTINGS_FILE
    path.write_bytes(text.encode(encoding))
    return read_settings(path)


def test_uncommenting_a_new_file_gives_the_defaults(tmp_path):
    text = re.sub(r"(?m)^# (\w+ = )", r"\1", create_settings_document().as_string())
    assert "\nshard_size" in text
    assert parse_settings_text(tmp_path, 'photos = "p"\n' + text) == Settings(photos="p")


def test_byte_order_mark_and_crlf_are_accepted(tmp_path):
    settings = parse_settings_text(tmp_path, 'photos = "é"\r\nshard_size = 7\r\n', "utf-8-sig")
    assert settings.shard_size == 7


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("shard_sise = 3", "shard_sise: no such setting"),
        ("shard_size = 0", "shard_size: .*greater than or equal to 1, not 0"),
        ("[merge]\nthreshold = 3", "merge.threshold: .*less than 2"),
        ("[merge]\nthreshold = 0.6\n[prune]\nthreshold = 0.5", "less than prune.threshold"),
        ("\nshard_size = 1,5", "line 3"),
        ("format = 99", "newer Face Assets"),
        ('device = "gpu"', "device: .*'cuda', not 'gpu'"),
    ],
)
def test_invalid_file_raises_with_the_setting_or_line(tmp_path, text, message):
    with pytest.raises(SettingsError, match=message):
        parse_settings_text(tmp_path, f'photos = "p"\n{text}')


@given(
    models=st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1),
    threshold=st.floats(1e-9, 1.9),
)
def test_changes_round_trip_through_the_file(tmp_path_factory, models, threshold):
    document = create_settings_document()
    changes = {"photos": "1", "models": models, "merge.threshold": str(threshold)}
    apply_setting_changes(document, changes)
    settings = parse_settings_text(tmp_path_factory.getbasetemp(), document.as_string())
    assert settings.models == models
    assert settings.merge.threshold == threshold


@pytest.mark.parametrize(
    "changes",
    [
        {"photos": "2024", "thorough": "TRUE", "merge.decay": "1e-05", "merge.max_passes": "3"},
        {"photos": Path("2024"), "thorough": True, "merge.decay": 1e-5, "merge.max_passes": 3},
        {"photos": "2024", "thorough": True, "merge": {"decay": 1e-5, "max_passes": np.int64(3)}},
    ],
    ids=["text", "typed", "nested"],
)
def test_changes_are_stored_with_their_types_and_keep_other_keys(changes):
    document = {"merge": {"threshold": 0.4}}
    apply_setting_changes(document, changes)
    assert document == {
        "photos": "2024",
        "thorough": True,
        "merge": {"threshold": 0.4, "decay": 1e-5, "max_passes": 3},
    }


def test_clustering_settings_apply_changes_to_the_defaults():
    assert parse_clustering_settings(None) == ClusteringSettings()
    assert parse_clustering_settings({"device": "cpu"}) == ClusteringSettings(device="cpu")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rounds": 1}, "rounds: no such setting"),
        ({"candidates": 3, "candidates.count": 3}, "candidates.count: no such setting"),
        ({"merge": {"threshold": None}}, "merge.threshold=None"),
        ({"merge": {"decay": 0.1}, "merge.decay": 0.2}, "merge.decay is given twice"),
        ({"format": 2}, "no setting"),
    ],
)
def test_invalid_change_raises_with_its_name(changes, message):
    with pytest.raises(SettingsError, match=message):
        parse_clustering_settings(changes)


def test_repeated_name_with_an_equal_value_is_accepted():
    assert normalize_setting_changes([("aligned", "true"), ("aligned", True)]) == {
        "aligned": "true"
    }
