"""Frozen copies of the dataset, in the formats that training code reads."""
