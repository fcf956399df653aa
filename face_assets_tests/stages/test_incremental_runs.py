"""A later run computes only what has changed."""

import shutil

import polars as pl

from face_assets_tests.support.direct_runs import bypass_dagster, run_direct_clean
from face_assets_tests.support.photos import save_people
from face_assets_tests.support.projects import (
    get_identities_by_source,
    list_rebuilt_outputs,
    read_build_times,
    read_manifest,
    read_stage_report,
    run_clean,
    run_cli,
)


def test_only_outputs_with_changed_inputs_are_rebuilt(tmp_path):
    photos = save_people(tmp_path / "photos", [2, 3, 4])
    project = tmp_path / "project"
    first_manifest = run_direct_clean(photos, project, "--set=shard_size=4")
    build_times = read_build_times(project)
    assert run_clean(photos, project).equals(first_manifest)
    assert not list_rebuilt_outputs(project, build_times)

    run_clean(photos, project, "--set=prune.threshold=0.4")
    rebuilt_outputs = list_rebuilt_outputs(project, build_times)
    assert "stages/round_1/pruned_folders/all" in rebuilt_outputs
    assert not any("shard" in name or "merged" in name for name in rebuilt_outputs)

    save_people(photos, [1])
    shutil.rmtree(photos / "s3")
    foreign_file = project / "dataset/faces/id_000001/mine.jpg"
    foreign_file.touch()
    with bypass_dagster():
        assert run_cli("clean", photos, "--out", project) == 1
    foreign_file.rename(foreign_file.with_name(".DS_Store"))
    manifest = run_direct_clean(photos, project)
    rebuilt_outputs = list_rebuilt_outputs(project, build_times)
    assert not any(name.endswith(("00000", "00002")) for name in rebuilt_outputs)
    columns = ["face_id", "identity", "shard"]
    remaining_faces = first_manifest.filter(~pl.col("source").str.starts_with("s3"))
    assert remaining_faces.join(manifest, columns, "anti", nulls_equal=True).is_empty()
    directory_names = {path.name for path in (project / "dataset/faces").iterdir()}
    assert directory_names == set(manifest["identity"].drop_nulls())
    assert get_identities_by_source(manifest)["s1/1.png"] == {"id_000004"}

    photos.rename(tmp_path / "unmounted")
    photos.mkdir()
    assert run_cli("clean", photos, "--out", project) == 1
    assert read_manifest(project).equals(manifest)


def test_moved_photo_is_not_detected_or_embedded_again(tmp_path, capsys):
    photos = save_people(tmp_path / "photos", [1, 2, 4])
    project = tmp_path / "project"
    before = run_direct_clean(photos, project)
    (photos / "s1/1.png").rename(photos / "renamed.png")
    shutil.copytree(photos / "s2", photos / "elsewhere", copy_function=shutil.copyfile)
    shutil.rmtree(photos / "s2")
    after = run_direct_clean(photos, project)
    assert read_stage_report(project, "aligned_faces/shard_00000")["counts"]["searched"] == 0
    assert read_stage_report(project, "round_1/embeddings/shard_00000")["counts"]["computed"] == 0
    expected_identities = get_identities_by_source(before)["s1/1.png"]
    assert get_identities_by_source(after)["renamed.png"] == expected_identities
    columns = ["sha256", "x1", "identity", "dropped", "shard"]
    assert after[columns].sort("sha256").equals(before[columns].sort("sha256"))
    assert "Changes since the last run: none" in capsys.readouterr().out

    save_people(photos, [3], [1])
    run_direct_clean(photos, project)
    assert "1 faces added, 1 identities added" in capsys.readouterr().out
