"""Ten times the work should take about ten times as long, and a huge file no more memory than a small one."""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Callable, Iterator

from .lab import Lab, Row

_MB = 10**6
# A fresh, small parent: Linux counts the memory of the process that forked towards a child's peak.
_PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


def run(lab: Lab) -> Iterator[Row]:
    runs = itertools.count()

    def command(name: str, *args: str) -> Callable[[], str]:
        # Each run gets new folders: ext4 is slow to make files just after thousands were deleted.
        def install() -> str:
            place = lab.folder / f"run{0 if args else next(runs) + 1}"
            cache = {"BUILDKIT_CACHE_DIR": str(place / "cache")}
            return lab.buildkit("install", "--config", f"{name}.toml", "--prefix", place / "prefix", *args, env=cache)

        return install

    for size in (200, 20):
        for number in range(size):
            lab.write(f"src/p{number}/share/p{number}.txt", f"{number}\n")
        recipes = (_recipe(f"p{n}", {f"p{n // d}>=1" for d in (2, 3, 5) if n}) for n in range(size))
        lab.write(f"plan{size}.toml", f"packages = {[f'p{n}' for n in range(size)]}\n{''.join(recipes)}")
    large, small = lab.race(command("plan200", "--dry-run"), command("plan20", "--dry-run"))
    yield Row("A plan of 200 recipes", "one of 20", large, small, reach=12)
    large, small = lab.race(command("plan200"), command("plan20"), before=os.sync, repeats=min(lab.repeats, 3))
    yield Row("That plan installed, cold", "one of 20", large, small, reach=12)

    for size in (50_000, 5_000):
        for number in range(size):
            lab.write(f"src/f{size}/share/{number // 100}/{number}.txt", f"{number}\n" * 200)
        lab.write(f"f{size}.toml", f"packages = ['f{size}']\n{_recipe(f'f{size}', set())}")
    large, small = lab.race(command("f50000"), command("f5000"), before=os.sync, repeats=min(lab.repeats, 3))
    yield Row("An artifact of 50,000 files, cold", "one of 5,000", large, small, reach=12)

    block = os.urandom(_MB)
    with lab.write("src/huge/share/huge.bin", "").open("wb") as file:
        file.writelines(block for _ in range(2000))
    lab.write("huge.toml", f"packages = ['huge']\n{_recipe('huge', set())}")
    install = (f"{os.path.dirname(sys.executable)}/buildkit", "install", "--config", "huge.toml", "--prefix", "prefix")
    peak = int(lab.run(sys.executable, "-c", _PEAK, *install).split()[-1])
    yield Row("buildkit's peak memory with a 2 GB artifact", "200 MB", peak / _MB, 200, reach=1, unit="MB")


def _recipe(name: str, requires: set[str]) -> str:
    return f"[recipes.{name}]\nversion = '1.0'\npath = 'src/{name}'\nbuild = 'copy'\nrequires = {sorted(requires)}\n"
