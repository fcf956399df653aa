"""A project's files: their layout, registries, locks and migrations, and atomic writes."""
