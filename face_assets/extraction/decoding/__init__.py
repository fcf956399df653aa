"""Decoding image files to the upright sRGB pixels that a viewer shows."""
