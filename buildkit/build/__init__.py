"""Run a recipe's steps: the tree, the environment, the processes and their share of the machine."""
