"""Readers of the user's input. Every kind of photo source implements `base.Source`."""
