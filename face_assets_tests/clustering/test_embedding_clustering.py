import numpy as np
import polars as pl
import pytest
import torch

from face_assets.errors import InputError, SettingsError
from face_assets.operations.embedding_clustering import cluster_embeddings
from face_assets.schemas import CLUSTER_LABELS
from face_assets_tests.support.embeddings import generate_embeddings


@pytest.mark.parametrize("convert", [np.copy, np.ndarray.tolist, torch.tensor])
def test_an_array_gives_the_result_of_its_file_and_is_not_modified(tmp_path, capsys, convert):
    embeddings, labels = generate_embeddings([6] * 20 + [1] * 5)
    embeddings *= 3
    np.save(tmp_path / "embeddings.npy", embeddings)
    np.save(tmp_path / "labels.npy", labels)
    expected = cluster_embeddings(
        tmp_path / "embeddings.npy", output_directory=tmp_path, true_labels=tmp_path / "labels.npy"
    )

    array = convert(embeddings)
    result = cluster_embeddings(array, true_labels=convert(labels))

    assert result.labels.equals(pl.read_parquet(tmp_path / "labels.parquet"))
    assert result.metrics == expected.metrics
    assert (result.metrics["identities"], result.metrics["bcubed_f"]) == (25, 1)
    assert np.array_equal(array, embeddings)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("embeddings", [[], np.zeros((0, 128)), np.zeros((0, 0))])
def test_empty_input_gives_an_empty_table(embeddings):
    result = cluster_embeddings(embeddings, true_labels=[])
    assert result.labels.is_empty()
    assert result.labels.schema == CLUSTER_LABELS.schema
    assert result.metrics["identities"] == 0


def test_a_duplicate_has_the_identity_of_its_original():
    embeddings, _ = generate_embeddings([4] * 5)
    labels = cluster_embeddings(np.concatenate([embeddings, embeddings[7:8]])).labels
    assert labels["duplicate_of"].to_list() == [None] * 20 + [7]
    assert labels["identity"][20] == labels["identity"][7]
    assert labels["dropped"].is_null().all()


@pytest.mark.parametrize("threshold", [0.25, "0.25"])
def test_settings_accept_typed_values_and_text(threshold):
    result = cluster_embeddings(np.eye(3), settings={"search.small_threshold": threshold})
    assert result.metrics["small_threshold"] == 0.25


def test_an_unknown_setting_is_rejected():
    with pytest.raises(SettingsError, match="rounds"):
        cluster_embeddings(np.eye(3), settings={"rounds": 2})


def test_only_a_previous_result_is_overwritten(tmp_path):
    cluster_embeddings(np.eye(3), output_directory=tmp_path)
    cluster_embeddings(np.eye(2), output_directory=tmp_path)
    path = tmp_path / "labels.parquet"
    assert len(pl.read_parquet(path)) == 2

    pl.DataFrame({"owner": ["user"]}).write_parquet(path)
    with pytest.raises(InputError, match="is not a result of `cluster`"):
        cluster_embeddings(np.eye(3), output_directory=tmp_path)
    assert pl.read_parquet(path).item() == "user"
