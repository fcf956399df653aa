import shutil

import numpy as np
import pytest

from face_assets.errors import InputError
from face_assets.publishing.corrections.corrector import apply_corrections
from face_assets.publishing.corrections.parser import read_corrections
from face_assets.publishing.identity_assignment import assign_identities, build_names_table
from face_assets_tests.publishing.datasets import build_faces, build_shard, publish_dataset
from face_assets_tests.support.photos import save_people
from face_assets_tests.support.projects import get_identities_by_source, run_clean, run_cli

FACE_COUNTS = {"Ann": 3, "Bob": 2, "Cy": 1}


def correct_dataset(directory, *lines):
    """Return each source's identity, and each label's identity and status."""
    publish_dataset(directory, **FACE_COUNTS)
    (directory / "corrections.csv").write_text("\n".join(lines))
    faces = build_faces(**FACE_COUNTS)
    embeddings = dict(zip(faces["face_id"], np.eye(3)[[0, 0, 0, 1, 1, 2]], strict=True))
    corrected = apply_corrections(
        faces,
        read_corrections(directory / "corrections.csv"),
        lambda face_ids: np.stack([embeddings[face_id] for face_id in face_ids]),
        directory / "manifest.parquet",
        directory / "anchors.json",
    )
    _, face_assignments, labels = build_shard(**FACE_COUNTS)
    assignment = assign_identities(corrected, labels, None)
    names = build_names_table(labels, face_assignments, assignment)
    return dict(assignment.faces["source", "identity"].rows()), names[
        "name", "identity", "status"
    ].rows()


def test_the_names_table_reports_merged_and_dropped_labels(tmp_path):
    _, names = correct_dataset(tmp_path, "merge,Bob,Ann", "drop,Cy/0.jpg")
    assert names == [("Ann", "Ann", "kept"), ("Bob", "Ann", "merged"), ("Cy", None, "corrected")]


def test_separate_moves_the_smaller_part_to_a_numbered_identity(tmp_path):
    identities, _ = correct_dataset(tmp_path, "merge,Bob,Ann", "separate,Bob/0.jpg,Ann/0.jpg")
    assert list(identities.values()) == ["Ann", "Ann", "Ann", "Ann_2", "Ann_2", "Cy"]


def test_identities_that_are_given_the_same_name_are_merged(tmp_path):
    identities, _ = correct_dataset(tmp_path, "name,Bob,dee", "name,Cy,Dee")
    assert identities["Bob/0.jpg"] == identities["Cy/0.jpg"] == "Dee"


@pytest.mark.parametrize(
    ("line", "message"),
    [("name,Bob,Ann", "another identity is called 'Ann'"), ("drop,Ann", "Ann is an identity")],
)
def test_a_conflicting_correction_is_reported_with_its_line_number(tmp_path, line, message):
    with pytest.raises(InputError, match=f"line 1: .*{message}"):
        correct_dataset(tmp_path, line)


@pytest.mark.parametrize("labels", ["none", "folders"])
def test_corrections_persist_across_runs_and_renamed_photos(tmp_path, capsys, labels):
    photos = save_people(tmp_path / "photos", range(1, 7))
    project = tmp_path / "project"
    manifest = run_clean(photos, project, "--labels", labels, "--set=search.micro_threshold=0.01")
    face_ids = dict(manifest["source", "face_id"].rows())
    names = {source[:2]: identity for source, identity in manifest["source", "identity"].rows()}
    lines = [
        "action;face;target",
        f"drop;{face_ids['s1/1.png']};",
        f"move;s1/2.png;{names['s2']}",
        f"merge;{names['s3']};{names['s4']}",
        f"merge;{names['s5']};{names['s6']}",
        f"name;{names['s3']};Ünal, A.",
        f"separate;{face_ids['s5/1.png']};{face_ids['s6/1.png']}",
    ]
    (project / "corrections.csv").write_text("\r\n".join(lines), "utf-8-sig")

    def assert_corrections_apply():
        manifest = run_clean(photos, project)
        identities = {
            source.replace("renamed ", ""): source_identities
            for source, source_identities in get_identities_by_source(manifest).items()
        }
        assert manifest.filter(dropped="corrected")["source"].item().endswith("1.png")
        assert identities["s1/2.png"] == identities["s2/1.png"] == {names["s2"]}
        assert identities["s3/1.png"] == identities["s4/4.png"] == {"Ünal, A."}
        assert identities["s5/1.png"] == identities["s5/4.png"] != identities["s6/1.png"]
        assert identities["s6/1.png"] == identities["s6/4.png"]
        assert len(list((project / "dataset/faces/Ünal, A.").iterdir())) == 8

    assert_corrections_apply()
    for path in list(photos.rglob("*.png")):
        path.rename(path.with_name(f"renamed {path.name}"))
    assert_corrections_apply()

    shutil.rmtree(photos / "s1")
    run_clean(photos, project)
    assert "line 2: no effect" in capsys.readouterr().out
    (project / "corrections.csv").write_text("\n".join([*lines, "drop;typo"]), "utf-8")
    assert run_cli("clean", photos, "--out", project) == 1
    assert "line 8: 'typo' is no face id" in capsys.readouterr().err
