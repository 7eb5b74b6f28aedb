"""Artifacts by key, and the care of the cache."""
