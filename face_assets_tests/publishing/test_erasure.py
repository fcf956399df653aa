import polars as pl
import pytest

from face_assets.publishing import erasure
from face_assets.publishing.erasure import erase_photos
from face_assets_tests.publishing.datasets import publish_dataset
from face_assets_tests.support.projects import read_all_bytes


@pytest.mark.parametrize("damaged_file", [None, "run.json", "manifest.parquet"])
def test_no_crop_or_face_id_of_a_forgotten_photo_remains(tmp_path, damaged_file):
    forgotten = publish_dataset(tmp_path, Ann=2, Bob=1).filter(identity="Bob")
    [face_id] = forgotten["face_id"]
    (tmp_path / ".pictures.json").write_text(face_id)
    if damaged_file:
        (tmp_path / damaged_file).write_text("{")
    erase_photos(tmp_path, forgotten["sha256"].to_list(), [face_id], "Bob".__eq__, [])

    assert [path.name for path in (tmp_path / "faces").iterdir()] == ["Ann"]
    assert face_id.encode() not in read_all_bytes(tmp_path)
    if damaged_file != "manifest.parquet":
        manifest = pl.read_parquet(tmp_path / "manifest.parquet")
        forgotten_rows = manifest.filter(dropped="forgotten")["source", "face_id"]
        assert forgotten_rows.rows() == [("Bob/0.jpg", None)]
        assert pl.read_parquet(tmp_path / "names.parquet").row(1)[:3] == ("Bob", None, "forgotten")


def test_a_group_photo_becomes_one_row_across_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(erasure, "MANIFEST_BATCH_ROWS", 2)
    manifest = publish_dataset(tmp_path, Ann=4, Bob=1)
    is_group = pl.col("identity").eq_missing("Ann")
    manifest = manifest.with_columns(
        pl.when(is_group).then(pl.lit("group")).otherwise(name).alias(name)
        for name in ("source", "sha256")
    )
    manifest.write_parquet(tmp_path / "manifest.parquet")
    erase_photos(tmp_path, ["group"], [], "Ann".__eq__, [])
    erased = pl.read_parquet(tmp_path / "manifest.parquet")
    assert erased[0]["source", "dropped", "x1"].rows() == [("group", "forgotten", None)]
    assert erased[1:].equals(manifest.filter(~is_group))


@pytest.mark.parametrize("surviving_digests", [[], ["recogniser digest"]])
def test_the_models_remain_only_if_the_recogniser_survives(tmp_path, surviving_digests):
    publish_dataset(tmp_path, Ann=1)
    (tmp_path / "models").mkdir()
    erase_photos(tmp_path, [], [], lambda _name: False, surviving_digests)
    assert (tmp_path / "models").exists() == bool(surviving_digests)


def test_no_label_refers_to_a_forgotten_identity(tmp_path):
    forgotten = publish_dataset(tmp_path, Ann=1, Bob=1, Cy=1).filter(identity="Bob")
    other_columns = {"other_identity": pl.Series(["Bob", None, "Ann"]), "other_fraction": 0.25}
    path = tmp_path / "names.parquet"
    pl.read_parquet(path).with_columns(**other_columns).write_parquet(path)
    erase_photos(tmp_path, forgotten["sha256"].to_list(), [], "Bob".__eq__, [])
    rows = pl.read_parquet(path).select(list(other_columns)).rows()
    assert rows == [(None, None), (None, None), ("Ann", 0.25)]
