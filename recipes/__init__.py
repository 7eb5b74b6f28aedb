"""The recipes that ship with buildkit. They use its public API only."""
