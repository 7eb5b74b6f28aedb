"""All of NCCL for one arch list after another. The five builds are long, so each runs once."""

from __future__ import annotations

import re
from collections.abc import Iterator

import psutil

from .lab import Lab, Row, sampling, seconds
from .nccl import Nccl

_FOR_THE_ADDED_ARCH = re.compile(r"^\S*(cicc|ptxas) .*\b(compute|sm)_90\b|^\S*cc1plus -E .*__CUDA_ARCH__=900 .*\.cu ")


def run(lab: Lab) -> Iterator[Row]:
    nccl = Nccl(lab)
    bare = seconds(nccl.bare_make)
    nccl.install("8.0")

    added, hits = nccl.install("8.0;9.0")
    lab.remove(*(lab.cache / folder for folder in ("sccache", "objects", "store/nccl")))
    with sampling(_command_if_running, every=1) as samples:
        both, _ = nccl.install("8.0;9.0")
    commands = [command for sample in samples for command in sample if command]
    share = sum(bool(_FOR_THE_ADDED_ARCH.search(command)) for command in commands) / len(commands)
    note = f"{hits}; 9.0's own share is {share:.2f}"
    yield Row("NCCL for 8.0 and 9.0, after 8.0", "a cold build for both", added, both, round(1.2 * share, 2), note=note)

    subset, hits = nccl.install("8.0")
    nccl.check_same()
    yield Row("NCCL for 8.0, after 8.0 and 9.0", "bare make", subset, bare, reach=0.12, note=hits)


def _command_if_running(process: psutil.Process) -> str:
    return " ".join(process.cmdline()) if process.status() == psutil.STATUS_RUNNING else ""
