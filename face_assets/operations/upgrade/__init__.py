"""Adopting the stage outputs of release de4d91c that must not change. The others are rebuilt."""
