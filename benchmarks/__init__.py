"""Measure buildkit against the commands it replaces. Run `python -m benchmarks --help` in the repository's root."""
