"""The pipeline as Dagster definitions, and their runs. No other package imports Dagster."""
