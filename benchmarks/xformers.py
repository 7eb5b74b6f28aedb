"""Real xformers under a memory limit, and then for one more arch."""

from __future__ import annotations

from collections.abc import Iterator

from . import second_list
from .lab import Lab, Row, Skip, sampling

_LIMIT_GIB = 7


def run(lab: Lab) -> Iterator[Row]:
    if not lab.torch:
        raise Skip("--torch names no Python with a CUDA build of torch 2.10 or newer")
    lab.seed_downloads()
    build = ("wheel", "xformers==0.0.35", f"--python={lab.torch}", f"--memory={_LIMIT_GIB}G", "--out=wheels")
    with sampling(lambda process: process.memory_info().rss, every=0.1) as samples:
        lab.buildkit(*build, "--arch=9.0a")
    peak = max(map(sum, samples))
    work = "xformers for 9.0a, cold: peak memory of all processes"
    yield Row(work, f"`--memory {_LIMIT_GIB}G`", peak / 1024**3, _LIMIT_GIB, reach=1, unit="GiB")
    yield from second_list.rows(lab, "xformers", "xformers for 8.0 and 9.0a, after 9.0a", *build, "--arch=8.0;9.0a")
