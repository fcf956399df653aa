import json

import polars as pl

from face_assets.schemas import CROPS, EMBEDDINGS
from face_assets_tests.support.photos import load_face, save_people
from face_assets_tests.support.projects import (
    get_identities_by_source,
    is_on_any_canvas,
    read_all_bytes,
    read_manifest,
    run_clean,
    run_cli,
)


def read_traces(project, sources):
    """Return byte strings from these photos' crops and embeddings, which nothing else has."""
    face_ids = read_manifest(project).filter(pl.col("source").is_in(sources))["face_id"]
    is_selected = pl.col("face_id").is_in(face_ids.implode())
    values = []
    for path in project.rglob(CROPS.file_name):
        values += pl.read_parquet(path).filter(is_selected)["jpeg"].to_list()
    for path in project.rglob(EMBEDDINGS.file_name):
        embeddings = pl.read_parquet(path).filter(is_selected)["vector"]
        values += [embedding.to_numpy().tobytes() for embedding in embeddings]
    return [value[-200:-136] for value in values]


def test_forgotten_person_is_in_no_file_and_stays_out(tmp_path, capsys):
    photos = save_people(tmp_path / "photos", range(1, 7))
    project = tmp_path / "project"
    load_face(1, 5).point(lambda level: level // 7).save(photos / "s1/dark.png")
    manifest = run_clean(photos, project, "--set", "shard_size=9")
    assert manifest.filter(source="s1/dark.png")["dropped"].item() == "bad_exposure"
    assert run_cli("export", project, "--format", "recordio", "--to", tmp_path / "export") == 0
    sources = [source for source in manifest["source"] if source.startswith("s1/")]
    traces = read_traces(project, sources)
    assert len(traces) == 9
    [contact_sheet] = project.glob("stages/aligned_faces/shard_00000/.*contact_sheet.jpg")
    traces.append(contact_sheet.read_bytes()[2000:2064])
    stored_bytes = read_all_bytes(project)
    assert all(trace in stored_bytes for trace in traces)
    assert is_on_any_canvas(project, load_face(1))

    [identity] = get_identities_by_source(manifest)["s1/1.png"]
    assert run_cli("forget", project, "--identity", identity) == 0
    assert f"The export {tmp_path / 'export'} held" in capsys.readouterr().out
    stored_bytes = read_all_bytes(project)
    assert not any(trace in stored_bytes for trace in traces)
    assert not is_on_any_canvas(project, load_face(1))
    assert is_on_any_canvas(project, load_face(2))

    (photos / "s1/1.png").rename(photos / "again.png")
    load_face(1, 6).save(photos / "new.png")
    new_manifest = run_clean(photos, project)
    assert new_manifest.filter(dropped="forgotten").height == len(sources)
    assert new_manifest.filter(source="new.png")["identity"].item() not in (None, identity)
    other_identities = get_identities_by_source(manifest)["s2/1.png"]
    assert get_identities_by_source(new_manifest)["s2/1.png"] == other_identities


def test_template_keeps_new_photos_out(tmp_path):
    photos = save_people(tmp_path / "photos", range(1, 5))
    project = tmp_path / "project"
    [identity] = get_identities_by_source(run_clean(photos, project))["s1/1.png"]
    assert run_cli("forget", project, "--identity", identity, "--keep-template") == 0
    save_people(photos, [1, 2, 9], [7, 8])
    forgotten_sources = run_clean(photos, project).filter(dropped="forgotten")["source"]
    assert {source[:2] for source in forgotten_sources} == {"s1"}
    assert len(forgotten_sources) == 6
    assert not is_on_any_canvas(project, load_face(1, 7))


def test_photo_is_forgotten_with_its_copies(tmp_path, capsys):
    photos = save_people(tmp_path / "photos", [1, 2], [1, 2])
    project = tmp_path / "project"
    load_face(1, 1).save(photos / "copy.jpg", quality=95)
    run_clean(photos, project)
    assert run_cli("forget", project, "--photo", "nobody.png") == 1
    assert run_cli("forget", project, "--identity", "nobody") == 1
    capsys.readouterr()
    assert run_cli("forget", project, "--photo", photos / "s1/1.png", "--json") == 0
    assert json.loads(capsys.readouterr().out)["photo_count"] == 2
    forgotten_sources = read_manifest(project).filter(dropped="forgotten")["source"]
    assert set(forgotten_sources) == {"copy.jpg", "s1/1.png"}
    assert run_cli("explain", project, "copy.jpg") == 0
    assert "dropped as forgotten" in capsys.readouterr().out
