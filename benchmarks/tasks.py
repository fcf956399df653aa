"""A task is a directory with photos/, and a truth.csv with the columns `source` and `person`."""

import polars as pl


def read_truth(task_directory):
    return pl.read_csv(task_directory / "truth.csv").select("source", "person")
