import json

from PIL import Image

from face_assets_tests.support.material import fetch_orl_photos
from face_assets_tests.support.projects import get_identities_by_source, read_manifest, run_cli


def test_search_ranks_the_identity_of_the_photo_first(orl_project, capsys):
    [identity] = get_identities_by_source(read_manifest(orl_project))["s7/3.pgm"]
    arguments = ["search", orl_project, fetch_orl_photos() / "s7/3.pgm", "--top-k", 3]
    assert run_cli(*arguments) == 0
    heading, *match_lines = capsys.readouterr().out.splitlines()
    assert heading.startswith("Face 0 at (")
    assert len(match_lines) == 3
    assert identity in match_lines[0]

    assert run_cli(*arguments, "--json") == 0
    matches = json.loads(capsys.readouterr().out)
    assert [match["rank"] for match in matches] == [1, 2, 3]
    assert matches[0]["identity"] == identity


def test_search_reports_a_photo_without_a_face(orl_project, tmp_path, capsys):
    Image.new("RGB", (64, 64)).save(tmp_path / "black.png")
    assert run_cli("search", orl_project, tmp_path / "black.png") == 0
    assert "No match" in capsys.readouterr().out
    assert run_cli("search", orl_project, tmp_path / "missing.png") == 1
    assert "missing.png" in capsys.readouterr().err
