"""Run a build's commands: the processes, their share of the machine, the launcher and the compile cache."""
