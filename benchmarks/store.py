"""Real NCCL from the store into a new prefix, against copying the same files."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator

from .lab import Lab, Row


def run(lab: Lab) -> Iterator[Row]:
    def install(prefix: str, *args: str) -> None:
        cache = ("--cache-dir", lab.seed or lab.cache)
        lab.buildkit("install", "nccl==2.29.7", "--cuda=12.8", "--arch=8.0", "--prefix", prefix, *cache, *args)

    install("model")
    fresh = (f"prefix{number}" for number in itertools.count())
    ours, copy, synced_copy, no_op = lab.race(
        lambda: install(next(fresh), "--no-build"),
        lambda: lab.run("cp", "-a", "model", next(fresh)),
        lambda: lab.run("sh", "-c", 'cp -a model "$0" && sync -f "$0"', next(fresh)),
        lambda: install("model"),
        before=os.sync,
    )
    files = [path for path in (lab.folder / "model").rglob("*") if path.is_file() and not path.is_symlink()]
    size = f"with the CUDA runtime {len(files):,} files and {sum(path.stat().st_size for path in files) >> 20} MiB"
    yield Row("NCCL from the store into a new prefix", "`cp -a` plus our no-op", ours, copy + no_op, 1.5, note=size)
    yield Row("The same", "`cp -a` and `sync -f` plus our no-op", ours, synced_copy + no_op)
