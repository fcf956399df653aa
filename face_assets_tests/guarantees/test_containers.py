"""Photos in containers and object stores behave like the same photos in a directory."""

import logging
from unittest.mock import patch

import pytest

import face_assets
from face_assets.errors import InputError
from face_assets.sources.containers import formats
from face_assets_tests.support.containers import read_directory, write_archive, write_image_parquet
from face_assets_tests.support.direct_runs import bypass_dagster, run_direct_clean
from face_assets_tests.support.photos import save_people
from face_assets_tests.support.projects import read_all_bytes, read_manifest, run_cli
from face_assets_tests.support.s3 import ACCESS_KEY, SECRET_KEY
from face_assets_tests.support.videos import film_people, write_video

ONE_ROUND = ("--set", "rounds=1")
COMPARED_COLUMNS = ["source", "sha256", "x1", "y1", "identity", "dropped"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return read_directory(save_people(tmp_path_factory.mktemp("photos"), range(1, 5), [1, 2, 3]))


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
    return directory


def summarize_manifest(manifest):
    """Each identity is replaced by its first source, because its number depends on face ids."""
    first_sources = dict(manifest.sort("source").reverse()["identity", "source"].rows())
    rows = manifest.sort("source")[COMPARED_COLUMNS]
    return rows.with_columns(rows["identity"].replace(first_sources)).rows()


def test_each_kind_gives_the_identities_of_the_directory(tmp_path, files, s3_bucket, caplog, capfd):
    caplog.set_level(logging.INFO)
    for name, content in files.items():
        s3_bucket.write_object(f"photos/{name}", content)
    sources = [
        write_files(tmp_path / "photos", files),
        write_archive(tmp_path / "a.tar.gz", dict(reversed(files.items()))),
        write_image_parquet(tmp_path / "a.parquet", files),
        f"{s3_bucket.url}/photos",
    ]
    expected, *actual = (
        summarize_manifest(run_direct_clean(source, tmp_path / f"p{index}", *ONE_ROUND))
        for index, source in enumerate(sources)
    )
    assert len({row[4] for row in expected}) == 4
    assert actual == [expected] * 3

    download_count = sum(key != "" for _, key, _ in s3_bucket.requests)
    assert download_count <= len(files) + 2  # one a photo, and the scan's test photo
    s3_bucket.requests.clear()
    run_direct_clean(sources[-1], tmp_path / "p3")
    assert len([key for _, key, _ in s3_bucket.requests if key]) <= 1  # the scan's test photo
    assert run_cli("explain", tmp_path / "p3", f"{sources[-1]}/s1/1.png") == 0
    written = read_all_bytes(tmp_path / "p3") + (caplog.text + "".join(capfd.readouterr())).encode()
    assert ACCESS_KEY.encode() not in written and SECRET_KEY.encode() not in written


def test_commands_accept_members(tmp_path, files):
    photos = write_files(tmp_path / "photos", {"cut.zip": b"PK\x03\x04"})
    write_archive(photos / "a.tar.gz", files | {"s1/1.cls": b"7"})
    write_video(photos / "clip.mp4", film_people([9], [1, 2]))
    root = tmp_path / "project"
    manifest = run_direct_clean(photos, root, *ONE_ROUND, "--set", "crop_layout=shards")
    drops = dict(manifest["source", "dropped"].rows())
    assert (drops["cut.zip"], drops["a.tar.gz/s1/1.cls"]) == ("unreadable", "not_a_photo")
    project = face_assets.open_project(root)
    assert "kept as" in project.explain_photo(photos / "a.tar.gz/s1/1.png")["message"][-1]
    assert project.explain_photo("a.tar.gz")["message"][0] == "a.tar.gz holds 13 files"

    assert run_cli("export", root, "--format=folders", "--originals", "--to", tmp_path / "x") == 0
    assert set(files.values()) <= set(read_directory(tmp_path / "x").values())

    face_id = manifest.filter(source="a.tar.gz/s2/1.png")["face_id"].item()
    (root / "corrections.csv").write_text(f"action,face,target\ndrop,{face_id},\n")
    write_archive(photos / "a.tar.gz", {"first.txt": b"moves every member"} | files)
    manifest = run_direct_clean(photos, root)
    assert manifest.filter(dropped="corrected")["source"].to_list() == ["a.tar.gz/s2/1.png"]

    with pytest.raises(InputError, match="is an archive"):
        project.forget_photo(photos / "a.tar.gz")
    crops = manifest.filter(source="a.tar.gz/s3/1.png")["identity", "face_id"]
    (root / "stages/archives").mkdir(exist_ok=True)
    with bypass_dagster():
        project.forget_photo("a.tar.gz/s1/1.png")
        project.forget_photo(photos / "clip.mp4")
        assert run_cli("forget", root, "--identity", crops["identity"][0], "--keep-template") == 0
    frames = {source for source in manifest["source"] if source.startswith("clip.mp4#")}
    members = {f"a.tar.gz/{name}.png" for name in ("s1/1", "s3/1", "s3/2", "s3/3")}
    assert (
        frames
        and set(read_manifest(root).filter(dropped="forgotten")["source"]) == frames | members
    )
    assert crops["face_id"][0].encode() not in read_all_bytes(root)
    assert not (root / "stages/archives").exists()


def test_project_from_before_archives_were_read_loses_nothing(tmp_path, files):
    photos = write_files(tmp_path / "photos", files)
    write_archive(photos / "backup.zip", files)
    with (
        patch.object(formats, "CONTAINER_FORMATS", ()),
        patch("face_assets.sources.containers.expansion.CONTAINER_FORMATS", ()),
    ):
        before = run_direct_clean(photos, tmp_path / "project", *ONE_ROUND, "--labels=folders")
    assert before.filter(source="backup.zip")["dropped"].item() == "not_a_photo"
    after = run_direct_clean(photos, tmp_path / "project")
    kept_before, kept_after = (
        rows.drop_nulls("identity")["face_id", "identity"].sort("face_id").rows()
        for rows in (before, after)
    )
    assert kept_before and kept_after == kept_before
    assert len(after) == 2 * len(files)
