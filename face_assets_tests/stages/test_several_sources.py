"""Label files, directory levels, several sources and exclusion, through real faces and models."""

import shutil
from types import SimpleNamespace

import polars as pl
import pytest

import face_assets
from face_assets.errors import InputError
from face_assets.operations.erasure.selection import select_photo
from face_assets.publishing.source_overlap import compute_source_overlap
from face_assets.stages.support.file_labels import read_label_inputs
from face_assets.stages.support.inputs import RETRAINING_OPTIONS
from face_assets.storage.project_store import ProjectStore
from face_assets_tests.support.direct_runs import bypass_dagster, run_direct_clean
from face_assets_tests.support.photos import load_face, save_people
from face_assets_tests.support.projects import read_manifest, read_stage_report

OPTIONS = ("--rounds", "1", "--set", "amc.steps=0")


@pytest.fixture(autouse=True)
def _bypass_dagster():
    with bypass_dagster():
        yield


def save_labels(directory, people_by_label, numbers):
    for label, person in people_by_label.items():
        (directory / label).mkdir(parents=True)
        for number in numbers:
            load_face(person, number).save(directory / label / f"{number}.png")
    return directory


def map_directories_to_identities(manifest):
    directory = pl.col("source").str.replace("/[^/]*$", "")
    rows = manifest.select(directory, pl.coalesce("identity", "dropped")).unique()
    assert rows["source"].is_unique().all(), rows
    return dict(rows.rows())


@pytest.fixture(scope="module")
def merged(tmp_path_factory):
    """A project of one source, with a correction and a forgotten person, then of two."""
    root = tmp_path_factory.mktemp("sources")
    first = save_labels(root / "a", {"Ann": 1, "Bob": 2, "Cy": 3, "Di": 4, "Ed": 5}, [1, 2])
    second = {"Ann": 1, "Bob": 6, "Cyrus": 3, "Di": 4, "Ed": 5}
    second = save_labels(root / "b" / "train", second, [3, 4, 5]).parent
    (second / "train/Bob/broken.png").write_bytes(b"")
    load_face(6).point(lambda _: 128).save(second / "train/Bob/blank.png")
    project = root / "project"
    with bypass_dagster():
        run_direct_clean(first, project, "--labels", "folders", *OPTIONS)
        (project / "corrections.csv").write_text("name,Ed/1.png,Edward\n")
        face_assets.open_project(project).forget_identity("Di")
        before = face_assets.clean_photos(first, project).read_manifest()
        after = face_assets.clean_photos([second, first], project).read_manifest()
    return SimpleNamespace(sources=[first, second], project=project, before=before, after=after)


def test_people_are_merged_by_face_and_keep_the_first_sources_names(merged):
    assert map_directories_to_identities(merged.after.drop_nulls("identity")) == {
        "a/Ann": "Ann",
        "b/train/Ann": "Ann",
        "a/Bob": "Bob",
        "b/train/Bob": "Bob@b_train",
        "a/Cy": "Cy",
        "b/train/Cyrus": "Cy",
        "a/Ed": "Edward",
        "b/train/Ed": "Edward",
    }
    assert merged.after["source_name"].equals(merged.after["source"].str.head(1))
    overlap = compute_source_overlap(merged.after.lazy()).rows()
    assert overlap == [("a", "a", 4), ("a", "b", 3), ("b", "a", 3), ("b", "b", 4)]


def test_adding_a_source_keeps_face_ids_detections_and_embeddings(merged):
    assert set(merged.before["face_id"]) < set(merged.after["face_id"])
    assert read_stage_report(merged.project, "aligned_faces/shard_00000")["counts"]["searched"] == 0
    embedding_report = read_stage_report(merged.project, "round_1/embeddings/shard_00000")
    assert embedding_report["counts"]["computed"] == 0


def test_explain_and_export_find_the_files_of_every_source(merged, tmp_path):
    project = face_assets.open_project(merged.project)
    paths = [merged.sources[0] / "Cy/1.png", merged.sources[1] / "train/Cyrus/3.png"]
    for photo in [*paths, "b/train/Cyrus/3.png"]:
        assert project.explain_photo(photo)["message"][-1].startswith("kept as Cy ")
    project.export_dataset(tmp_path / "export", originals=True)
    exported = {path.read_bytes() for path in (tmp_path / "export").rglob("Cy/*")}
    assert exported > {path.read_bytes() for path in paths}


@pytest.mark.parametrize(("forgotten", "other"), [("Bob", "Bob@b_train"), ("Bob@b_train", "Bob")])
def test_forgetting_one_of_two_equal_names_keeps_the_other(merged, tmp_path, forgotten, other):
    project = face_assets.open_project(shutil.copytree(merged.project, tmp_path / "project"))
    project.forget_identity(forgotten)
    manifest = face_assets.clean_photos(merged.sources, project).read_manifest()
    assert set(manifest["identity"].drop_nulls()) == {"Ann", "Cy", "Edward", other}
    blank_photo = manifest.filter(source="b/train/Bob/blank.png")
    assert (blank_photo["dropped"].item() == "forgotten") == (forgotten == "Bob@b_train")


def test_forgetting_a_path_that_two_sources_have_is_refused(tmp_path):
    sources = [save_labels(tmp_path / f"v{person}", {"Ann": person}, [1]) for person in (1, 2)]
    (tmp_path / "face-assets.toml").write_text(f"photos = {[str(path) for path in sources]}")
    with pytest.raises(InputError, match=r"v1/Ann/1\.png.*v2/Ann/1\.png"):
        select_photo(ProjectStore(tmp_path), "Ann/1.png")


def test_a_dataset_from_before_the_label_registry_is_recognized_as_level_1(merged, tmp_path):
    store = ProjectStore(shutil.copytree(merged.project, tmp_path / "project"))
    store.layout.label_registry_path.unlink()
    assert not read_label_inputs(store).has_top_level_labels
    merged.before.write_parquet(store.layout.manifest_path)
    assert read_label_inputs(store).has_top_level_labels


def test_a_source_that_is_empty_repeated_or_nested_is_refused(merged, tmp_path):
    first = merged.sources[0]
    (tmp_path / "unmounted").mkdir()
    cases = {tmp_path / "unmounted": "is empty", first: "part of", first / "Ann": "part of"}
    for second, message in cases.items():
        with pytest.raises(InputError, match=message):
            face_assets.clean_photos([first, second], tmp_path / "project")
    assert not (tmp_path / "project").exists()


def test_label_file_names_the_identities_and_its_gaps_are_reported(tmp_path, capsys):
    photos = save_people(tmp_path / "photos", [1, 2], [1, 2, 3])
    rows = ["s1/1.png,../x", "s1/2.png,../x", "s2/1.png,Bo", "s2/2.png,Bo", "s9/1.png,Cy"]
    (path := tmp_path / "labels.csv").write_text("\n".join(["file,name", *rows]))
    project = tmp_path / "project"
    manifest = run_direct_clean(photos, project, "--labels", path, *OPTIONS)
    assert sorted(path.name for path in (project / "dataset/faces").iterdir()) == ["%2E.%2Fx", "Bo"]
    assert manifest["claimed_name"].null_count() == 2
    unmatched_rows = pl.read_parquet(project / "dataset/unmatched_labels.parquet").rows()
    assert unmatched_rows == [(6, "s9/1.png", "Cy")]
    output = capsys.readouterr().out
    assert "Label rows without a file: 1" in output
    assert "Photos without a label row: 2" in output

    path.write_text(path.read_text().replace("Bo", "Bob"))
    assert "Bob" in run_direct_clean(photos, project)["identity"]


def test_excluded_people_are_removed_with_evidence_until_the_setting_is_cleared(tmp_path):
    photos = save_people(tmp_path / "photos", [1, 2, 3, 4], [1, 2])
    labeled_set = save_people(tmp_path / "labeled", [1, 7], [5])
    (flat_set := tmp_path / "flat").mkdir()
    load_face(2, 6).save(flat_set / "x.png")
    project = tmp_path / "project"
    options = ("--exclude", labeled_set, "--exclude", flat_set, "--labels", "folders", *OPTIONS)
    manifest = run_direct_clean(photos, project, *options)
    expected = {"s1": "excluded", "s2": "excluded", "s3": "s3", "s4": "s4"}
    assert map_directories_to_identities(manifest) == expected
    exclusions = pl.read_parquet(project / "dataset/exclusions.parquet")
    assert exclusions["excluded_source"].to_list() == ["labeled/s1/5.png"] * 2 + ["flat/x.png"] * 2
    assert (exclusions["similarity"] > exclusions["threshold"]).all()
    names = pl.read_parquet(project / "dataset/names.parquet")
    assert names["status"].to_list() == ["excluded", "excluded", "kept", "kept"]

    retraining_fingerprint = RETRAINING_OPTIONS.get_fingerprint(ProjectStore(project), "all")
    load_face(3, 6).save(flat_set / "y.png")
    assert (
        RETRAINING_OPTIONS.get_fingerprint(ProjectStore(project), "all") != retraining_fingerprint
    )
    assert set(run_direct_clean(photos, project)["identity"]) == {None, "s4"}

    run_direct_clean(photos, project, "--exclude", "")
    assert read_manifest(project)["identity"].null_count() == 0
    assert not (project / "stages/excluded").exists()
