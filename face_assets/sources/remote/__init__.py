"""Sources and export targets in object stores, through fsspec."""
