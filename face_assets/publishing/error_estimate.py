"""How many errors a dataset probably has, from its faces' calibrated confidences."""

import polars as pl
from polars import col
from pydantic import BaseModel


class ErrorEstimate(BaseModel):
    """Expected values, so they are not whole numbers."""

    wrong_faces: float  # kept faces that do not show their identity's person
    split_people: float  # identities whose person also has a larger identity

    def __str__(self) -> str:
        return f"{self.wrong_faces:,.0f} wrong faces, {self.split_people:,.0f} split people"


def estimate_errors(faces: pl.DataFrame) -> ErrorEstimate:
    """Sum the error probabilities of the rows that have an `identity`.

    A face's `confidence` is P(its identity is not a split) * P(it shows that identity's person).
    The most confident face defines the person, so its confidence is the first factor alone.
    """
    confidence = col("confidence").cast(pl.Float64)
    identities = (
        faces.drop_nulls("identity")
        .group_by("identity")
        .agg(
            wrong_faces=(1 - confidence / confidence.max()).fill_nan(0).sum(),
            split_people=1 - confidence.max(),
        )
    )
    totals = identities.select(col("wrong_faces", "split_people").sum().round(1))
    return ErrorEstimate(**totals.row(0, named=True))
