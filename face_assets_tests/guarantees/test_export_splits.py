import shutil

import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from face_assets_tests.support.direct_runs import run_direct_clean
from face_assets_tests.support.material import fetch_orl_photos
from face_assets_tests.support.projects import (
    copy_project,
    run_cli,
)

EXPORT_OPTIONS = st.tuples(
    st.sampled_from(["folders", "recordio", "webdataset", "pairs"]).map("--format={}".format),
    st.sampled_from(["", "", "--min-faces=3", "--min-faces=8"]),
    st.sampled_from(["", "--max-faces=2", "--max-faces=5"]),
    st.sampled_from(["", "", "--validation=0", "--validation=0.1", "--validation=0.4"]),
)


@pytest.fixture(scope="module")
def uneven_project(orl_project, tmp_path_factory):
    """Identities of 2 to 10 faces, so that --min-faces changes who is exported."""
    project = copy_project(orl_project, tmp_path_factory.mktemp("uneven"))
    corrections = [
        f"drop,s{person}/{number}.pgm"
        for person in range(1, 41)
        for number in range(3 + person % 9, 11)
    ]
    (project / "corrections.csv").write_text("\n".join(corrections))
    run_direct_clean(fetch_orl_photos(), project)
    return project


@settings(max_examples=15)
@given(st.lists(EXPORT_OPTIONS, min_size=2, max_size=4))
@example([("--format=pairs",), ("--format=recordio", "--min-faces=8")])
@example([("--format=recordio", "--validation=0.4"), ("--format=folders", "--validation=0.1")])
def test_no_person_is_in_both_splits_of_any_exports(uneven_project, tmp_path_factory, sequence):
    shutil.rmtree(uneven_project / "ledgers/exports", ignore_errors=True)
    people = {"train": set(), "validation": set()}
    for options in sequence:
        destination = tmp_path_factory.mktemp("export")
        if run_cli("export", uneven_project, "--to", destination, *filter(None, options)) == 0:
            classes = pl.read_parquet(destination / "classes.parquet")
            for split, identity in classes["split", "identity"].rows():
                people[split].add(identity)
    assert people["train"].isdisjoint(people["validation"])


def test_a_new_split_is_the_way_to_hold_out_people_who_were_trained_on(workspace, capsys):
    def run_export(name, *options):
        return run_cli("export", workspace.project, "--to", workspace.root / name, *options)

    assert run_export("everyone", "--format=recordio") == 0
    assert run_export("train", "--format=recordio", "--validation=0.5") == 1
    assert "--new-split" in capsys.readouterr().err
    assert run_export("train", "--format=recordio", "--validation=0.5", "--new-split") == 0
    assert run_export("pairs", "--format=pairs") == 0
