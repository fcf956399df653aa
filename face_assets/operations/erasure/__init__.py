"""`forget`: selecting the photos, then erasing them from stored files, without the originals."""
