"""Steps 5 to 7: search, merge and prune, from embeddings to one cluster a person.

`steps` is the entry point, and `calibration` the model. docs/figures/clustering.md measures the
constants' effect; those described as tuned were chosen on its tasks.
"""
