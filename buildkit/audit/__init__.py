"""Read what a build made, and prove that it is what was asked for."""
