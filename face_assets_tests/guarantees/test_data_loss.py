import shutil
import stat

import numpy as np
import polars as pl
import pytest
from PIL import Image

from face_assets_tests.support.material import fetch_opencv_models
from face_assets_tests.support.photos import save_people
from face_assets_tests.support.projects import (
    read_manifest,
    run_cli,
    run_program,
)


def unmount_people(workspace, people):
    for person in people:
        (workspace.photos / f"s{person}").rename(workspace.root / f"s{person}")


@pytest.mark.usefixtures("direct_runs")
def test_a_large_removal_needs_confirmation_and_identities_keep_their_names(workspace, capsys):
    before = read_manifest(workspace.project)
    unmount_people(workspace, [1, 2, 3])
    assert workspace.run_clean() == 1
    message = capsys.readouterr().err.splitlines()[-1]
    assert all(part in message for part in ("15 of", "3 whole", "'s1/' 5", "--allow-removal"))
    assert read_manifest(workspace.project).equals(before)

    assert workspace.clean_photos("--allow-removal")["identity"].n_unique() == 3
    for person in (1, 2, 3):
        (workspace.root / f"s{person}").rename(workspace.photos / f"s{person}")
    after = workspace.clean_photos()
    assert set(after["face_id", "identity"].rows()) == set(before["face_id", "identity"].rows())
    unmount_people(workspace, [1, 2, 3])
    assert workspace.run_clean() == 1  # the confirmation held for one run


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--aligned", "wrong_size"),
        ("--set=quality.min_side=500", "too_small"),
        ("--set=watch.schedule=nightly", "cron"),
        ("--set=format=2", "no setting"),
    ],
)
def test_a_failed_command_leaves_the_dataset_and_the_settings(workspace, capsys, option, cause):
    settings_file = workspace.project / "face-assets.toml"
    before, settings = read_manifest(workspace.project), settings_file.read_bytes()
    assert workspace.run_clean(option) == 1
    assert cause in capsys.readouterr().err
    assert settings_file.read_bytes() == settings
    assert read_manifest(workspace.project).equals(before)
    assert workspace.clean_photos().equals(before)


def test_a_run_that_keeps_no_face_fails_with_its_cause(tmp_path, capsys):
    def run_failing_clean(photos, *options):
        project = tmp_path / f"{photos.name}_project"
        assert (
            run_cli("clean", photos, "--out", project, "--models", fetch_opencv_models(), *options)
            == 1
        )
        printed = capsys.readouterr()
        assert "Cleaned" not in printed.out
        return printed.err, read_manifest(project)

    save_people(tmp_path / "nested/train", range(1, 5), [1, 2])
    message, _ = run_failing_clean(tmp_path / "nested", "--labels=folders", "--set=label_level=1")
    assert "--set label_level=N" in message
    (tmp_path / "dark").mkdir()
    Image.new("RGB", (64, 64)).save(tmp_path / "dark/night.png")
    for _ in range(2):  # also when there is nothing to rebuild
        message, rows = run_failing_clean(tmp_path / "dark")
        assert "1 dropped as no_face" in message and rows["dropped"].to_list() == ["no_face"]


def test_no_command_deletes_or_overwrites_a_file_of_the_users(workspace, tmp_path):
    np.save(tmp_path / "v.npy", np.eye(4))
    names = [".mine.old/notes", ".mine.partial/notes", "out/.labels.parquet.old", "labels.parquet"]
    for path in (tmp_path / name for name in names):
        path.parent.mkdir(exist_ok=True)
        pl.DataFrame({"label": ["mine"]}).write_parquet(path)
    assert run_cli("export", workspace.project, "--format=folders", "--to", tmp_path / "mine") == 0
    assert run_cli("cluster", tmp_path / "v.npy", "--out", tmp_path) == 1
    for _ in range(2):
        assert run_cli("cluster", tmp_path / "v.npy", "--out", tmp_path / "out") == 0
    assert all(pl.read_parquet(tmp_path / name).item() == "mine" for name in names)


@pytest.mark.parametrize(
    "pattern",
    [
        "stages/**/*.parquet",
        "stages/**/.*.json",
        "stages/**/*.jpg",
        "dataset/*.*",
        "dagster/**/*.db",
    ],
)
def test_damaged_outputs_are_rebuilt(workspace, pattern):
    before = read_manifest(workspace.project)
    paths = list(workspace.project.glob(pattern))
    assert paths
    for path in paths:
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 3])
    (workspace.photos / "s6/5.png").unlink()
    after = workspace.clean_photos()
    assert after["face_id", "identity"].equals(before["face_id", "identity"][:-1])


def test_damage_that_keeps_size_and_time_is_found_when_it_is_read(workspace):
    path = workspace.project / "stages/quality_labels/shard_00000/quality.parquet"
    shutil.copy2(path, workspace.root / "backup")
    path.write_bytes(bytes(path.stat().st_size))
    shutil.copystat(workspace.root / "backup", path)
    save_people(workspace.photos, [7], [1])
    assert workspace.clean_photos()["identity"].count() == 31


def test_a_damaged_registry_is_named_with_its_remedy(workspace, capsys):
    (workspace.project / "corrections.csv").write_text("drop,s1/1.png")
    assert run_cli("forget", workspace.project, "--photo", "s2/1.png") == 0
    workspace.clean_photos()
    export = ["export", workspace.project, "--format=folders", "--to"]
    assert run_cli(*export, workspace.root / "first") == 0
    ledgers = [path for path in workspace.project.glob("ledgers/**/*.*") if path.is_file()]
    assert len(ledgers) == 6
    for number, path in enumerate(ledgers):
        intact = path.read_bytes()
        path.write_bytes(intact[:30])
        if path.parent.name == "exports":
            assert run_cli(*export, workspace.root / "second") == 1
        else:
            assert workspace.run_clean(f"--set=watch.settle_seconds={number}") == 1
        assert f"{path} is damaged: restore it" in capsys.readouterr().err
        path.write_bytes(intact)


def test_projects_and_exports_are_private_and_keep_a_chosen_mode(tmp_path):
    def get_mode(path):
        return stat.S_IMODE(path.stat().st_mode)

    photos, project = save_people(tmp_path / "photos", [1], [1, 2]), tmp_path / "project"
    project.mkdir()
    project.chmod(0o755)
    options = ["--out", project, "--models", fetch_opencv_models()]
    result = run_program("face-assets", "clean", photos, *options, umask=0o022, check=True)
    assert "Warning" not in result.stderr
    assert {get_mode(path) for path in project.glob("*/")} == {0o700}

    (project / "dataset").chmod(0o750)
    (tmp_path / "shared").mkdir(0o750)
    (photos / "s1/2.png").unlink()
    assert run_cli("clean", photos, *options) == 0
    for name in ("shared", "private"):
        assert run_cli("export", project, "--format=folders", "--to", tmp_path / name) == 0
    paths = (project, project / "dataset", tmp_path / "shared", tmp_path / "private")
    assert list(map(get_mode, paths)) == [0o755, 0o750, 0o750, 0o700]
