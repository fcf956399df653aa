import polars as pl
import pytest

from face_assets.config import AmcSettings
from face_assets.errors import InputError
from face_assets.label_cleaning.amc.domains import MAX_LABEL_COUNT
from face_assets.label_cleaning.real_source import build_real_source, sample_source_labels
from face_assets_tests.label_cleaning.synthetic import (
    generate_inputs,
    generate_noisy_labels,
    list_labels,
)

SETTINGS = AmcSettings(source="noisy", kept="kept.txt")


def build_source(label_count):
    people_by_label = generate_noisy_labels(label_count)
    faces, embeddings, impostors = generate_inputs(people_by_label)
    labels = list_labels(people_by_label)
    kept_sources = faces.filter(pl.col("person") < 100)["source"]
    return build_real_source(
        faces, embeddings, impostors, SETTINGS, labels=labels, kept_sources=kept_sources
    )


def test_the_kept_files_are_the_signal():
    assert build_source(10).is_signal.tolist() == ([True] * 8 + [False] * 3) * 10


def test_a_source_with_too_little_noise_is_rejected():
    with pytest.raises(InputError, match="'noisy' has too little noise"):
        build_source(9)


def test_the_sample_of_labels_is_bounded():
    labels = pl.int_range(MAX_LABEL_COUNT + 50, eager=True).cast(pl.String)
    assert sample_source_labels(labels, SETTINGS).n_unique() == MAX_LABEL_COUNT


def test_a_source_without_labels_is_rejected():
    with pytest.raises(InputError, match="'noisy' has no labels"):
        sample_source_labels(pl.Series(dtype=pl.String), SETTINGS)
