"""The label that the input gives each face."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import polars as pl

from face_assets.label_cleaning.collection import add_face_indices
from face_assets.utils.arrays import BoolArray

NO_LABEL = -1
NO_IDENTITY = -1


class NoisyLabels(NamedTuple):
    labels: pl.Series  # a label index is a row of this series
    is_forgotten: BoolArray  # per label: its person was forgotten, and no other person may take it
    faces: pl.DataFrame  # face_id, duplicate_of, source, face_index, and label_index or NO_LABEL


def parse_noisy_labels(
    faces: pl.DataFrame, labels: pl.Series, forgotten_labels: Collection[str] = ()
) -> NoisyLabels:
    """Look up each face's `claimed_name` in `labels`."""
    label_index = faces["claimed_name"].replace_strict(
        labels, np.arange(len(labels)), default=NO_LABEL, return_dtype=pl.Int64
    )
    indexed_faces = add_face_indices(faces.select("face_id", "duplicate_of", "source"))
    is_forgotten = labels.is_in(list(forgotten_labels)).to_numpy()
    return NoisyLabels(labels, is_forgotten, indexed_faces.with_columns(label_index=label_index))
