"""Ten times the work should take at most ten times the time and memory, and a huge file no more memory than others."""

from __future__ import annotations

import functools
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from .lab import Lab, Row

_MB = 10**6
# A fresh, small parent: Linux counts the memory of the process that forked towards a child's peak.
_PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


def run(lab: Lab) -> Iterator[Row]:
    yield from _packages(lab)
    yield from _cached_artifacts(lab)
    yield from _files(lab)
    yield _huge_file(lab)


def _packages(lab: Lab) -> Iterator[Row]:
    for number in range(200):
        lab.write(f"src/p{number}/share/p{number}.txt", f"{number}\n")
    plans = [_write_plan(lab, size) for size in (200, 20)]
    large, small = lab.race(*(functools.partial(_install, lab, plan, lab.cache, "--dry-run") for plan in plans))
    yield Row("A plan of 200 recipes", "one of 20", large, small, reach=12)
    yield from _cold(lab, "That plan installed", "one of 20", plans)


def _cached_artifacts(lab: Lab) -> Iterator[Row]:
    caches = {lab.folder / "large-cache": 10, lab.folder / "small-cache": 1}
    for cache, versions in caches.items():
        for version in range(1, versions + 1):
            _install(lab, _write_plan(lab, 200, version), cache)
    plan = _write_plan(lab, 20)
    large, small = lab.race(*(functools.partial(_install, lab, plan, cache, "--no-build") for cache in caches))
    yield Row("20 packages from a cache of 2,000 artifacts", "one of 200", large, small, reach=12)
    prune = functools.partial(lab.buildkit, "cache", "prune", "--dry-run", "--cache-dir")
    large, small = lab.race(*(functools.partial(prune, cache) for cache in caches))
    yield Row("`cache prune --dry-run` of that cache", "one of 200", large, small, reach=12)


def _files(lab: Lab) -> Iterator[Row]:
    configs = []
    for size in (50_000, 5_000):
        for number in range(size):
            lab.write(f"src/f{size}/share/{number // 100}/{number}.txt", f"{number}\n" * 200)
        configs.append(lab.write(f"f{size}.toml", f"packages = ['f{size}']\n{_recipe(f'f{size}', set())}"))
    yield from _cold(lab, "An artifact of 50,000 files", "one of 5,000", configs)


def _huge_file(lab: Lab) -> Row:
    block = os.urandom(_MB)
    with lab.write("src/huge/share/huge.bin", "").open("wb") as file:
        file.writelines(block for _ in range(2000))
    peak = _install(lab, lab.write("huge.toml", f"packages = ['huge']\n{_recipe('huge', set())}"))
    return Row("Peak memory with a 2 GB artifact", "200 MB", peak, 200, reach=1, unit="MB")


def _cold(lab: Lab, work: str, against: str, configs: list[Path]) -> Iterator[Row]:
    peaks: dict[Path, float] = {}

    def install(config: Path) -> None:
        peaks[config] = _install(lab, config)

    sides = (functools.partial(install, config) for config in configs)
    large, small = lab.race(*sides, before=os.sync, repeats=min(lab.repeats, 3))
    yield Row(f"{work}, cold", against, large, small, reach=12)
    yield Row("Its peak memory", against, peaks[configs[0]], peaks[configs[1]], reach=10, unit="MB")


def _install(lab: Lab, config: Path, cache: Path | None = None, *flags: str) -> float:
    """Return the peak memory in MB. The cache is an empty one unless given."""
    # Each run gets new folders: ext4 is slow to make files just after thousands were deleted.
    place = Path(tempfile.mkdtemp(dir=lab.folder))
    paths = ("--config", config, "--prefix", place / "prefix", "--cache-dir", cache or place / "cache")
    said = lab.run(sys.executable, "-c", _PEAK, Path(sys.executable).with_name("buildkit"), "install", *paths, *flags)
    return int(said.split()[-1]) / _MB


def _write_plan(lab: Lab, size: int, version: int = 1) -> Path:
    recipes = (_recipe(f"p{n}", {f"p{n // d}>=1" for d in (2, 3, 5) if n}, version) for n in range(size))
    return lab.write(f"plan{size}-{version}.toml", f"packages = {[f'p{n}' for n in range(size)]}\n{''.join(recipes)}")


def _recipe(name: str, requires: set[str], version: int = 1) -> str:
    keys = f"version = '{version}'\npath = 'src/{name}'\nbuild = 'copy'\nrequires = {sorted(requires)}"
    return f"[recipes.{name}]\n{keys}\n"
