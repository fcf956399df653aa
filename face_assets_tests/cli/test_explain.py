import json
import re

from face_assets_tests.support.material import fetch_orl_photos
from face_assets_tests.support.projects import read_manifest, run_cli


def test_explain_reports_each_stage_in_order(orl_project, capsys, monkeypatch):
    kept_face = read_manifest(orl_project).drop_nulls("identity").row(-1, named=True)
    monkeypatch.chdir(fetch_orl_photos().parent)
    assert run_cli("explain", orl_project, f"orl/{kept_face['source']}") == 0
    output = capsys.readouterr().out
    stages = "stitched aligned quality round_1/search round_1/merged round_1/pruned round_1/amc"
    assert re.search(".*".join(stages.split()), output, re.DOTALL)
    assert re.search(r"distance 0\.\d+, threshold 0\.\d+", output)
    assert f"kept as {kept_face['identity']}" in output
    assert "\n\naligned_faces" in output

    assert run_cli("explain", orl_project, kept_face["source"], "--json") == 0
    last_line = json.loads(capsys.readouterr().out)[-1]
    assert (last_line["face_id"], last_line["stage"]) == (kept_face["face_id"], "dataset")


def test_explain_names_the_original_of_a_duplicate(orl_project, capsys):
    manifest = read_manifest(orl_project)
    duplicate = manifest.drop_nulls("duplicate_of").row(-1, named=True)
    assert run_cli("explain", orl_project, duplicate["source"]) == 0
    original_source = manifest.filter(face_id=duplicate["duplicate_of"])["source"].item()
    assert original_source in capsys.readouterr().out


def test_explain_rejects_an_unknown_photo(orl_project):
    assert run_cli("explain", orl_project, "s1/11.pgm") == 1
