"""Step 1: cutting photos into tiles, and packing the tiles onto canvases."""
