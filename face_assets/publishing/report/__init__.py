"""The static HTML report in a dataset directory: a read-only summary of bounded size."""
