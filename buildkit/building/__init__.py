"""Build one package: its tree, its environment, and the steps that a recipe calls."""
