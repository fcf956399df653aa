import numpy as np
import polars as pl

from face_assets.clustering.embedding_dataset import create_in_memory_dataset
from face_assets.clustering.impostors import ImpostorStatistics
from face_assets.label_cleaning.identity_naming import name_after_earliest_source
from face_assets.label_cleaning.result import CleaningResult
from face_assets.label_cleaning.source_merging import merge_across_sources
from face_assets.utils.arrays import l2_normalize

EMBEDDING_DIM = 128
FACES_PER_LABEL = 3


def test_identities_merge_one_to_one_across_sources_and_keep_the_earliest_name():
    rows = [("Zoe", 0, 0), ("Bob", 0, 1), ("Rob", 0, 1), ("Ann", 1, 0), ("Cy", 1, 2)]
    rows += [("Al", 2, 0), ("Cyrus", 2, 2), ("Di", 2, 3)]
    labels = pl.DataFrame(rows, ["name", "source_index", "person"], orient="row")
    labels = labels.with_columns(
        cluster=pl.int_range(pl.len()), identity="name", status=pl.lit("kept")
    )
    faces = pl.concat([labels] * FACES_PER_LABEL).with_columns(
        face_id=pl.int_range(pl.len()).cast(pl.String), duplicate_of=pl.lit(None, pl.String)
    )
    faces = faces.with_columns(source="face_id", claimed_name="name")
    rng = np.random.default_rng(0)
    embeddings = rng.standard_normal((4, EMBEDDING_DIM))[faces["person"]]
    embeddings = l2_normalize(embeddings + rng.standard_normal(embeddings.shape))
    dataset = create_in_memory_dataset(embeddings.astype(np.float32))
    center = np.zeros(EMBEDDING_DIM, np.float32)
    impostors = ImpostorStatistics(0.0, EMBEDDING_DIM**-0.5, center, center[None][:0])
    file_labels = faces["source", "claimed_name", "source_index"]
    result = CleaningResult(
        faces["face_id", "cluster", "duplicate_of"], labels["name", "cluster", "identity", "status"]
    )

    result = merge_across_sources(result, faces, dataset, impostors, file_labels)
    result = name_after_earliest_source(result, faces, file_labels)

    expected = ["Zoe", "Bob", "Rob", "Zoe", "Cy", "Zoe", "Cy", "Di"]
    assert result.label_assignments["identity"].to_list() == expected
    assert result.label_assignments.filter(status="merged")["name"].to_list() == [
        "Ann",
        "Al",
        "Cyrus",
    ]
    assert result.assignments["cluster"].to_list() == [0, 1, 2, 0, 4, 0, 4, 7] * FACES_PER_LABEL
