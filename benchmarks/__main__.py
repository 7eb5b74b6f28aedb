"""Run benchmarks and print each figure as a ratio. With --save, also rewrite the table and the chart in docs/."""

from __future__ import annotations

import argparse
import importlib
import os
import sys
import tempfile
from pathlib import Path

from . import results
from .lab import Lab, Skip

QUICK = ("overhead", "scale", "environment")
SLOW = (
    "nccl",
    "nccl_archs",
    "torch_scatter",
    "many_jobs",
    "no_op",
    "causal_conv1d",
    "one_file",
    "wheels",
    "store",
    "will_it_run",
    "magma",
    "magma_rocm",
    "xformers",
    "remotes",
)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(QUICK + SLOW)}; by default all")
    parser.add_argument("--repeats", type=int, default=7, help="runs of each side of a short measurement")
    parser.add_argument(
        "--seed", type=Path, metavar="CACHE", help="a buildkit cache that has the downloads and NCCL already"
    )
    parser.add_argument("--torch", type=Path, metavar="PYTHON", help="a Python with torch, to build wheels for")
    parser.add_argument("--save", action="store_true", help="keep the figures in results.json and docs/")
    args = parser.parse_args()
    if unknown := set(args.names) - {*QUICK, *SLOW}:
        parser.error(f"no benchmark is called {', '.join(sorted(unknown))}")

    seed, torch = (path and path.absolute() for path in (args.seed, args.torch))
    within_reach = True
    for name in args.names or QUICK + SLOW:
        run = results.Run(cores=len(os.sched_getaffinity(0)), load=round(os.getloadavg()[0], 1), rows=[])
        with tempfile.TemporaryDirectory(prefix=f"bench-{name}-") as folder:
            lab = Lab(Path(folder), repeats=args.repeats, seed=seed, torch=torch)
            try:
                for row in importlib.import_module(f"{__package__}.{name}").run(lab):
                    print(results.line(row), flush=True)
                    run.rows.append(row)
                    within_reach &= row.reach is None or row.ratio <= row.reach
            except Skip as reason:
                print(f"{name}: skipped: {reason}", file=sys.stderr)
                continue
        if args.save:
            results.save(name, run, order=QUICK + SLOW)
    return 0 if within_reach else 1


if __name__ == "__main__":
    sys.exit(main())
