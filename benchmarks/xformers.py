"""Real xformers under a memory limit, and then for one more arch."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import suppress

import psutil

from . import second_list
from .lab import Lab, Row, Skip

_LIMIT_GIB = 7


def run(lab: Lab) -> Iterator[Row]:
    if not lab.torch:
        raise Skip("--torch names no Python with a CUDA build of torch 2.10 or newer")
    lab.seed_downloads()
    build = ("wheel", "xformers==0.0.35", f"--python={lab.torch}", f"--memory={_LIMIT_GIB}G", "--out=wheels")
    peak = _peak_bytes(lambda: lab.buildkit(*build, "--arch=9.0a"))
    work = "xformers for 9.0a, cold: peak memory of all processes"
    yield Row(work, f"`--memory {_LIMIT_GIB}G`", peak / 1024**3, _LIMIT_GIB, reach=1, unit="GiB")
    yield from second_list.rows(lab, "xformers", "xformers for 8.0 and 9.0a, after 9.0a", *build, "--arch=8.0;9.0a")


def _peak_bytes(work: Callable[[], object]) -> int:
    """Sample the resident memory of every descendant, without relying on buildkit's own account of it."""
    sums = [0]
    ended = threading.Event()

    def sample() -> None:
        while not ended.wait(0.1):
            total = 0
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    total += process.memory_info().rss
            sums.append(total)

    threading.Thread(target=sample, daemon=True).start()
    try:
        work()
    finally:
        ended.set()
    return max(sums)
