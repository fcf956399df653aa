"""Deciding from their pixels whether two faces are copies of one photo."""
