"""Helpers that know nothing of faces: arguments, arrays, hashing, threads and processes."""
