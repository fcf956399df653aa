"""The corrections file: reading and writing it, resolving its references, and applying it."""
