"""Steps 1 to 4: stitching, detection and alignment, quality classification, and embedding."""
