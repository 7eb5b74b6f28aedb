"""The origins and remotes that ship with buildkit. They use its public API only."""
