"""Search, merge and prune, on real faces and real models."""

import shutil

import numpy as np
import polars as pl
import pytest
from PIL import Image

from face_assets import open_project
from face_assets.clustering.metrics import compute_clustering_metrics
from face_assets.clustering.partitioned import buckets, partitions, updates
from face_assets_tests.support.direct_runs import run_direct_clean
from face_assets_tests.support.material import fetch_orl_photos
from face_assets_tests.support.photos import save_people
from face_assets_tests.support.projects import (
    copy_project,
    get_identities_by_source,
    read_manifest,
    run_program,
)


def compute_bcubed_f(manifest):
    identities = get_identities_by_source(manifest)
    predicted = pl.Series([min(names, default=None) for names in identities.values()])
    true_labels = pl.Series([source.split("/")[0] for source in identities])
    return compute_clustering_metrics(predicted, true_labels)["bcubed_f"]


def read_crop_sets(project):
    """Return the set of each identity's encoded crops."""
    identities = read_manifest(project).drop_nulls("identity").group_by("identity").agg("crop")
    return {
        frozenset((project / "dataset" / crop).read_bytes() for crop in crops)
        for crops in identities["crop"]
    }


def test_orl_is_clustered_into_its_forty_people(orl_project):
    manifest = read_manifest(orl_project)
    assert manifest["source"].n_unique() == len(list(fetch_orl_photos().rglob("*.pgm"))) == 400
    assert compute_bcubed_f(manifest) > 0.99
    assert manifest["duplicate_of"].count() <= 4  # its photos are similar, but none is a copy
    dataset_directory = orl_project / "dataset"
    crop_paths = sorted(dataset_directory.glob("faces/*/*.jpg"))
    assert crop_paths == sorted(dataset_directory / crop for crop in manifest["crop"].drop_nulls())
    assert {Image.open(path).size for path in crop_paths} == {(112, 112)}


def test_candidate_lists_are_stored(orl_project):
    pass_directory = orl_project / "stages/round_1/merged_folders/all/pass_01"
    candidates = pl.read_parquet(pass_directory / "candidates.parquet")
    clusters = pl.read_parquet(pass_directory / "clusters.parquet")
    assert candidates.filter("is_applied")["log_odds"].min() > 0
    assert set(candidates["candidate"]) <= set(clusters["cluster"])


def test_process_that_starts_at_the_search_gives_the_same_floats(orl_project, tmp_path):
    project = copy_project(orl_project, tmp_path)
    shutil.rmtree(project / "stages/round_1/search_folders")
    shutil.rmtree(project / "stages/round_1/pruned_folders")
    run_program("face-assets", "clean", fetch_orl_photos(), "--out", project, check=True)
    assert read_manifest(project).equals(read_manifest(orl_project))


def test_file_names_and_shard_size_do_not_affect_the_identities(tmp_path):
    photos = save_people(tmp_path / "photos", range(1, 11))
    shuffled_photos = tmp_path / "shuffled"
    shuffled_photos.mkdir()
    paths = sorted(photos.rglob("*.png"))
    for name, path in zip(np.random.default_rng(0).permutation(len(paths)), paths, strict=True):
        shutil.copy(path, shuffled_photos / f"{name}.png")
    run_direct_clean(photos, tmp_path / "one_shard")
    run_direct_clean(shuffled_photos, tmp_path / "three_shards", "--set=shard_size=15")
    assert read_crop_sets(tmp_path / "three_shards") == read_crop_sets(tmp_path / "one_shard")


@pytest.mark.parametrize("person_count", [1, 2, 12])
def test_thresholds_adapt_to_a_512_dimensional_bundle(tmp_path, wide_bundle, person_count):
    photos = save_people(tmp_path / "photos", range(1, person_count + 1))
    manifest = run_direct_clean(photos, tmp_path / "project", models=wide_bundle)
    assert manifest["identity"].drop_nulls().n_unique() == person_count
    assert compute_bcubed_f(manifest) == 1


def test_copies_in_another_shard_are_duplicates(tmp_path):
    photos = save_people(tmp_path / "photos", [1, 2, 3], [1, 2])
    save_people(photos / "zz", [1, 2, 3], [1, 2])
    manifest = run_direct_clean(photos, tmp_path / "project", "--set=shard_size=6")
    assert manifest["face_id"].n_unique() == 12
    assert manifest.drop_nulls("identity")["sha256"].is_unique().all()
    assert manifest["duplicate_of"].count() == 6


def test_a_partitioned_project_is_clustered_updated_and_explained(monkeypatch, tmp_path):
    monkeypatch.setattr(partitions, "MAX_UNPARTITIONED_SIZE", 10)
    monkeypatch.setattr(partitions, "MAX_PARTITION_SIZE", 24)
    monkeypatch.setattr(buckets, "BUCKET_WEIGHT", 24)
    monkeypatch.setattr(buckets, "MAX_LINKING_WEIGHT", 2)
    monkeypatch.setattr(updates, "CALIBRATION_FACE_COUNT", 1)
    photos, project = tmp_path / "photos", tmp_path / "project"
    save_people(photos, range(1, 13))
    photo_paths = sorted(path for path in photos.rglob("*") if path.is_file())
    Image.open(photo_paths[0]).save(photo_paths[0].with_name("copy.jpg"), quality=80)

    run_direct_clean(photos, project, "--set", "rounds=1", "--set", "device=cpu")

    merged_directory = project / "stages/round_1/merged_folders/all"
    assert pl.read_parquet(merged_directory / "state.parquet")["bucket"].n_unique() > 1
    assert not list(project.glob("stages/round_1/*/all/.face-assets-*"))
    manifest = read_manifest(project)
    assert manifest["duplicate_of"].count() == 1
    assert compute_bcubed_f(manifest) > 0.97
    clusters = pl.read_parquet(merged_directory / "pass_01/clusters.parquet")
    assert clusters["cluster"].is_unique().all()
    assert clusters["face_count"].sum() == 48

    save_people(photos, [3], [5])
    run_direct_clean(photos, project)

    assert pl.read_parquet(merged_directory / "state.parquet")["change_count"][0] == 1
    identities = get_identities_by_source(read_manifest(project))
    assert identities["s3/5.png"] == identities["s3/1.png"]
    assert compute_bcubed_f(read_manifest(project)) > 0.97
    for path in photo_paths[4::11]:
        assert open_project(project).explain_photo(path)["message"].str.contains("pass ").any()
