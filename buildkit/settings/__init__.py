"""Flags, variables, buildkit.toml and the lock file, read into typed values."""
