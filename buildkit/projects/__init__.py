"""Projects that have no recipe: find their source, and conclude from it how they build."""
