import os
import shutil
import signal
import sys

import polars as pl
import pytest

from face_assets_tests.support.photos import load_face, save_people
from face_assets_tests.support.projects import (
    FORK_SERVER,
    get_identities_by_source,
    is_on_any_canvas,
    read_all_bytes,
    read_manifest,
    run_clean,
    run_cli,
)


def read_traces(project, person):
    """Return byte sequences from the person's crops, which no other file has by chance."""
    crops = read_manifest(project).filter(pl.col("source").str.starts_with(f"s{person}/"))["crop"]
    return [(project / "dataset" / crop).read_bytes()[-200:-136] for crop in crops.drop_nulls()]


def get_identity(project, person):
    [identity] = get_identities_by_source(read_manifest(project))[f"s{person}/1.png"]
    return identity


def assert_erased(directory, traces, person):
    assert traces
    stored = read_all_bytes(directory)
    assert not any(trace in stored for trace in traces)
    assert not is_on_any_canvas(directory, load_face(person))


def delete_all_photos(workspace):
    shutil.rmtree(workspace.photos)


def delete_their_photos_and_scan(workspace):
    shutil.rmtree(workspace.photos / "s1")
    assert run_cli("scan", workspace.project) == 0


def delete_their_photos_and_clean(workspace):
    shutil.rmtree(workspace.photos / "s1")
    workspace.clean_photos()


def change_precision_and_delete_photos(workspace):
    assert run_cli("scan", workspace.project, "--set", "precision=f32") == 0
    delete_all_photos(workspace)


def damage_tables_and_delete_photos(workspace):
    for path in [*workspace.project.glob("stages/**/*.parquet"), *workspace.project.glob("*/man*")]:
        path.write_bytes(path.read_bytes()[:-20])
    delete_all_photos(workspace)


def link_dataset_elsewhere(workspace):
    target = (workspace.project / "dataset").rename(workspace.root / "elsewhere")
    (workspace.project / "dataset").symlink_to(target)
    save_people(workspace.photos, [7], [1])
    workspace.clean_photos()
    assert (workspace.project / "dataset").is_symlink()


@pytest.mark.parametrize(
    "change_state",
    [
        delete_all_photos,
        delete_their_photos_and_scan,
        delete_their_photos_and_clean,
        change_precision_and_delete_photos,
        damage_tables_and_delete_photos,
        link_dataset_elsewhere,
    ],
)
def test_forget_works_in_every_state(workspace, change_state, monkeypatch):
    monkeypatch.setenv("FACE_ASSETS_POSTGRES", "nonsense://")  # the project does not use it
    project = workspace.project
    traces, other_traces = read_traces(project, 1), read_traces(project, 2)
    identity = get_identity(project, 1)
    change_state(workspace)
    assert run_cli("forget", project, "--identity", identity) == 0
    assert_erased(workspace.root, traces, person=1)
    dataset = read_all_bytes(project / "dataset" / "faces")
    assert all(trace in dataset for trace in other_traces)


def run_until_killed(arguments, event_count, path_part=""):
    def count_event(event, details):
        nonlocal event_count
        is_write = event in ("os.remove", "os.rename", "os.rmdir", "os.mkdir")
        is_write |= bool(path_part) and event == "open"  # an export creates few directories
        if is_write and path_part in str(details[0]) and (event_count := event_count - 1) < 0:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(count_event)
    os._exit(run_cli(*arguments))


def kill_command(*arguments):
    process = FORK_SERVER.Process(target=run_until_killed, args=arguments)
    process.start()
    process.join()
    return process.exitcode


# The erasure makes about 100 writes, and the rebuilding that follows it 300.
@pytest.mark.parametrize("event_counts", [(12, 30), (45, 35), (80, 20), (150, 12)])
def test_a_forget_that_is_killed_twice_completes(workspace, event_counts):
    traces = read_traces(workspace.project, 1)
    arguments = ["forget", workspace.project, "--identity", get_identity(workspace.project, 1)]
    delete_all_photos(workspace)
    for event_count in event_counts:
        assert kill_command(arguments, event_count) == -signal.SIGKILL
    assert run_cli(*arguments) == 0
    assert_erased(workspace.root, traces, person=1)
    assert read_manifest(workspace.project)["identity"].count() == 25


def test_forget_removes_what_a_killed_export_left(workspace):
    traces, project = read_traces(workspace.project, 1), workspace.project
    arguments = ["export", project, "--format=folders", "--to", workspace.root / "exports/mine"]
    assert kill_command(arguments, 29, "exports/.mine") == -signal.SIGKILL
    assert any(trace in read_all_bytes(workspace.root / "exports") for trace in traces)
    assert run_cli("forget", project, "--identity", get_identity(project, 1)) == 0
    assert_erased(workspace.root, traces, person=1)


def test_a_template_keeps_dark_and_small_photos_out_of_the_report(workspace):
    project = workspace.project
    assert (
        run_cli("forget", project, "--identity", get_identity(project, 1), "--keep-template") == 0
    )
    load_face(1, 7).point(lambda level: level // 7).save(workspace.photos / "dark.png")
    load_face(1, 8).resize((28, 34)).save(workspace.photos / "small.png")
    reasons = dict(workspace.clean_photos()["source", "dropped"].rows())
    assert reasons["dark.png"] == "forgotten"
    assert not list(project.glob("dataset/report/rejected/*"))


@pytest.mark.usefixtures("direct_runs")
def test_a_forgotten_name_is_never_reassigned(tmp_path, capsys):
    photos, project = save_people(tmp_path / "photos", [1, 2], range(1, 7)), tmp_path / "project"
    for number in range(1, 4):
        load_face(9, number).save(photos / f"s1/companion_{number}.png")
    run_clean(photos, project, "--labels", "folders")
    for _ in range(2):
        assert run_cli("forget", project, "--identity", "s1") == 0
    assert "s1 is forgotten already" in capsys.readouterr().out
    rows = run_clean(photos, project)
    assert set(rows["identity"].drop_nulls()) == {"s2"}
    assert rows.filter(dropped="forgotten").height == 6
    names = pl.read_parquet(project / "dataset/names.parquet")
    assert names.filter(name="s1")["identity", "status"].row(0) == (None, "forgotten")
